"""Read the programs that PaddlePaddle 3 saves, without Paddle."""

from pathlib import Path

from opscope.ir.program import Program


def read_paddle(file: Path) -> Program:
    raise NotImplementedError
