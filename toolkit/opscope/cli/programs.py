"""Commands that work on one program file."""

import importlib
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from opscope.cli.inputs import random_feeds, read_feeds
from opscope.core.errors import InvalidArgumentError, OpscopeError
from opscope.core.summary import summarize
from opscope.executor.executor import Executor
from opscope.formats.files import load
from opscope.recording.trace import Trace


def run(arguments: Namespace) -> None:
    """Run a program and print its outputs."""
    _check_output(arguments, ".npz")
    executor, feeds = _set_up(arguments)
    outputs = executor.run(feeds)
    for index, output in enumerate(outputs):
        print(f"output {index}: {summarize(output).type}")
        print(np.array2string(output, threshold=100, precision=6))
    if arguments.output:
        arrays: dict[str, Any] = {f"out:{index}": each for index, each in enumerate(outputs)}
        with arguments.output.open("wb") as stream:
            np.savez(stream, **arrays)
        print(f"Wrote {arguments.output}.")


def trace(arguments: Namespace) -> None:
    """Run a program and print its events, or write a page that steps through them."""
    _check_output(arguments, ".html", ".htm")
    executor, feeds = _set_up(arguments)
    try:
        _report(executor.trace(feeds), arguments.output)
    except OpscopeError as error:
        if error.trace is not None:  # the steps up to a failure are the ones most worth seeing
            _report(error.trace, arguments.output)
        raise


def _report(recorded: Trace, output: Path | None) -> None:
    if output is None:
        print(recorded)
    else:
        recorded.save_html(output)
        print(f"Wrote {output}: {recorded.totals}.")


def show(arguments: Namespace) -> None:
    """Print a program as text, or write it as a picture."""
    suffix = _check_output(arguments, ".svg", ".dot", ".opir")
    program = load(arguments.file)
    if arguments.place:
        program = Executor(program, arguments.place).stages[-1].program
    if not arguments.output:
        print(program)
        return
    if suffix == ".opir":
        text = f"{program}\n"
    else:
        views = importlib.import_module("opscope.views")  # slow to load, so only when it is needed
        text = views.to_svg(program) if suffix == ".svg" else views.to_dot(program)
    arguments.output.write_text(text, encoding="utf-8")
    print(f"Wrote {arguments.output}.")


def _set_up(arguments: Namespace) -> tuple[Executor, dict[str, Any]]:
    program = load(arguments.file)
    executor = Executor(program, arguments.place, arguments.mode, max_trips=arguments.max_trips)
    if arguments.feed:
        return executor, read_feeds(arguments.feed, program.feeds)
    feeds = random_feeds(program.feeds)
    if feeds:
        made = ", ".join(f"{name}: {summarize(array).type}" for name, array in feeds.items())
        print(f"Using seeded random inputs ({made}). Give your own with --feed.")
    return executor, feeds


def _check_output(arguments: Namespace, *suffixes: str) -> str:
    """Return the output's suffix. This comes first, so that no work is done only to be lost."""
    output: Path | None = arguments.output
    if output is None:
        return ""
    if output.suffix.lower() not in suffixes:
        raise InvalidArgumentError(f"The output {output} must end in {' or '.join(suffixes)}.")
    if not output.parent.is_dir():
        raise InvalidArgumentError(f"There is no folder {output.parent} to write into.")
    sources = (Path(arguments.file).expanduser(), getattr(arguments, "feed", None))
    if any(source and source.resolve() == output.resolve() for source in sources):
        raise InvalidArgumentError(f"The output {output} would overwrite an input.")
    return output.suffix.lower()
