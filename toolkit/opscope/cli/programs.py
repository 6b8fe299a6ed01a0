"""Commands that work on one program file."""

from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from opscope.cli.inputs import random_feeds, read_feeds
from opscope.core.errors import (
    InvalidArgumentError,
    OpscopeError,
    PreconditionError,
    UnsupportedError,
)
from opscope.core.place import Place
from opscope.core.summary import duration
from opscope.executor.executor import Executor
from opscope.executor.feeds import check_feeds
from opscope.formats.files import load, save
from opscope.formats.finding import find_program
from opscope.formats.npz import missing_weights
from opscope.formats.writing import as_path, replacing, writable_target, write_text
from opscope.ir.program import Program
from opscope.recording.trace import Trace
from opscope.scope.snapshot import summarize
from opscope.simulation import Hardware


def run(arguments: Namespace) -> None:
    """Run a program and print its outputs."""
    _check_output(arguments, ".npz")
    hardware = _hardware(arguments)
    executor, feeds = _set_up(arguments)
    if other := next((x for x in executor.program.fetches if not x.type.is_dense), None):
        raise UnsupportedError(f"The output {other!r} is no tensor. Run this program from Python.")
    with hardware:
        outputs = executor.run(feeds)
    if arguments.output:  # first, since printing ends the command if a pipe has closed
        arrays: dict[str, Any] = {f"out:{index}": each for index, each in enumerate(outputs)}
        with replacing(arguments.output) as stream:
            np.savez(stream, **arrays)
    for index, output in enumerate(outputs):
        print(f"output {index}: {summarize(output).type}")
        print(np.array2string(output, threshold=100, precision=6))
    if arguments.output:
        print(f"Wrote {arguments.output}.")


def trace(arguments: Namespace) -> None:
    """Run a program and print its events, or write them as a page or for Perfetto."""
    _check_output(arguments, ".html", ".htm", ".json")
    hardware = _hardware(arguments)
    executor, feeds = _set_up(arguments)
    try:
        with hardware:
            _report(executor.trace(feeds), arguments.output)
    except OpscopeError as error:
        if error.trace is not None:  # the steps up to a failure are the ones most worth seeing
            _report(error.trace, arguments.output)
        raise


def _report(recorded: Trace, output: Path | None) -> None:
    if output is None:
        print(recorded)
    else:
        write = recorded.save_perfetto if output.suffix.lower() == ".json" else recorded.save_html
        write(output)
        print(f"Wrote {output}: {recorded.totals}.")
    if recorded.hardware is not None:
        name = recorded.hardware.name or "the default hardware"
        print(f"Simulated time on {name}: {duration(recorded.simulated_seconds)}.")


def show(arguments: Namespace) -> None:
    """Print a program as text, or write it as a picture or in one of our formats."""
    suffix = _check_output(arguments, ".svg", ".dot", ".opir", ".npz")
    if arguments.place:
        program = Executor(_runnable(arguments.file), arguments.place).stages[-1].program
    else:
        program = load(arguments.file)
    if not arguments.output:
        print(program)
        return
    if suffix in (".opir", ".npz"):
        save(program, arguments.output)
    else:
        from opscope.views import to_dot, to_svg  # slow to load, so only when it is needed

        write_text(arguments.output, to_svg(program) if suffix == ".svg" else to_dot(program))
    print(f"Wrote {arguments.output}.")
    if suffix == ".opir" and program.parameters:
        print("It holds the text alone. To keep the weights too, write .npz.")


def _runnable(file: str) -> Program:
    program = load(file)
    if missing := missing_weights(program):
        raise PreconditionError(
            f"{file} is text alone, so {missing}. Use a file that has them, such as .npz."
        )
    return program


def _hardware(arguments: Namespace) -> AbstractContextManager[object]:
    if arguments.hardware is None:
        return nullcontext()
    hardware = Hardware.named(arguments.hardware)
    if Place(arguments.place).backend != "sim":
        raise InvalidArgumentError("--hardware describes the simulated device. Add --place sim:0.")
    return hardware


def _set_up(arguments: Namespace) -> tuple[Executor, dict[str, Any]]:
    program = _runnable(arguments.file)
    options = {name: getattr(arguments, name) for name in ("max_trips", "streams", "threads")}
    executor = Executor(program, arguments.place, arguments.mode, **options)
    if arguments.feed:
        return executor, read_feeds(arguments.feed, program.feeds)
    feeds = random_feeds(program.feeds)
    if feeds:
        checked = check_feeds(program.feeds, feeds)
        made = ", ".join(f"{name}: {summarize(each).type}" for name, each in checked.items())
        print(f"Using seeded random inputs ({made}). Give your own with --feed.")
    return executor, feeds


def _check_output(arguments: Namespace, *suffixes: str) -> str:
    """Return the output's suffix. This comes first, so that no work is done only to be lost."""
    output: Path | None = arguments.output
    if output is None:
        return ""
    if output.suffix.lower() not in suffixes:
        raise InvalidArgumentError(f"The output {output} must end in {' or '.join(suffixes)}.")
    target = writable_target(output)
    sources = (find_program(as_path(arguments.file)), getattr(arguments, "feed", None))
    present = [source for source in sources if source and source.exists()]
    if target.exists() and any(map(target.samefile, present)):
        raise InvalidArgumentError(f"The output {output} would overwrite an input.")
    return output.suffix.lower()
