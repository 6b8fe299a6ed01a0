"""The commands and their flags. A user's mistake ends in a message and the status 1 or 2."""

import argparse
import io
import os
import sys
from collections.abc import Callable, Sequence

from opscope.cli import course, doctor, programs, publishing
from opscope.core.errors import OpscopeError
from opscope.core.version import VERSION
from opscope.executor.options import MODES
from opscope.formats.writing import as_path
from opscope.simulation.hardware import PRESETS


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    arguments, extra = parser.parse_known_args(argv)
    if extra and arguments.command != "lab":
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    arguments.extra = extra
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack a name's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = arguments.handler(arguments) or 0
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # as in `opscope show model.json | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (OpscopeError, OSError, MemoryError) as error:
        print(f"opscope {arguments.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="opscope", description="See how a deep-learning framework runs a program."
    )
    parser.add_argument("--version", action="version", version=f"opscope {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(handler: Callable[..., int | None]) -> argparse.ArgumentParser:
        summary = (handler.__doc__ or "").partition("\n")[0]
        sub = commands.add_parser(handler.__name__, help=summary, description=handler.__doc__)
        sub.set_defaults(handler=handler)
        return sub

    lab = command(course.lab)
    lab.add_argument(
        "folder", nargs="?", type=course.as_folder, default="opscope-course", metavar="DIR"
    )
    lab.add_argument("--port", type=int, default=8888, help="default: %(default)s")
    lab.add_argument("--no-browser", action="store_true", help="only print the address")
    lab.set_defaults(instructor=False)

    init = command(course.init)
    init.add_argument("folder", type=course.as_folder, metavar="DIR")
    init.add_argument(
        "--instructor", action="store_true", help="add the solved labs, laid out for nbgrader"
    )

    command(publishing.site).add_argument("folder", metavar="DIR")

    run = command(programs.run)
    _add_run_flags(run)
    run.add_argument("-o", "--output", type=as_path, metavar="OUT.npz", help="save the outputs")

    trace = command(programs.trace)
    _add_run_flags(trace)
    trace.add_argument(
        "-o",
        "--output",
        type=as_path,
        metavar="OUT",
        help=".html for the stepper as one page, or .json for Perfetto",
    )

    show = command(programs.show)
    show.add_argument("file", metavar="FILE", help="a program, or the folder that holds it")
    show.add_argument(
        "-o", "--output", type=as_path, metavar="OUT", help=".svg, .dot, .opir or .npz"
    )
    show.add_argument("--place", help="show the program after the passes, for this place")

    command(doctor.doctor)
    return parser


def _add_run_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a program, or the folder that holds it")
    parser.add_argument(
        "--feed", type=as_path, metavar="INPUTS.npz", help="default: seeded random inputs"
    )
    parser.add_argument("--place", default="cpu", help="cpu (default), sim:N or cuda:N")
    parser.add_argument("--mode", default="serial", choices=MODES)
    parser.add_argument("--max-trips", type=int, default=1_000_000, metavar="N")
    parser.add_argument(
        "--streams",
        type=int,
        default=1,
        metavar="N",
        help="for an accelerator's kernels (default: 1)",
    )
    parser.add_argument(
        "--threads", type=int, metavar="N", help="for --mode native (default: one for each core)"
    )
    parser.add_argument(
        "--hardware", metavar="NAME", help=f"what sim is like: {', '.join(PRESETS)}"
    )
