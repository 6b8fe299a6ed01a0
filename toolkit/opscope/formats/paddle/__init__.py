"""Read the programs that PaddlePaddle 3 saves, without Paddle."""

from pathlib import Path

from opscope.core.errors import LoadError, OpscopeError, UnsupportedError
from opscope.formats.paddle.document import read_document
from opscope.formats.paddle.pdiparams import read_weights
from opscope.formats.paddle.support import unsupported_parts
from opscope.formats.paddle.translation import Translation
from opscope.ir.program import Program


def read_paddle(file: Path) -> Program:
    """Read `model.json`, with the `model.pdiparams` beside it if the program has parameters."""
    region = read_document(file)
    if parts := unsupported_parts(region):
        listing = "".join(f"\n  {part}" for part in parts)
        raise UnsupportedError(f"{file} uses what opscope does not have:{listing}")
    weights = read_weights(file, [node for node in region.nodes if node.name == "parameter"])
    try:
        return Translation(region, weights).program()
    except UnsupportedError as error:
        raise UnsupportedError(f"{file} uses what opscope does not have: {error}") from None
    except OpscopeError as error:
        raise LoadError(f"{file} is not a sound Paddle program. {error}") from error
