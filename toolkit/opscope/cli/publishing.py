"""The command that builds the course as a static site."""

from argparse import Namespace
from functools import partial

from opscope.cli.handouts import course_files
from opscope.core.errors import InvalidArgumentError
from opscope.formats.writing import as_path


def site(arguments: Namespace) -> None:
    """Build the course and the docs as a static site, which runs in a browser with no install.

    It needs the extra `site`, and npm. DIR must be new, empty, or a site that this built before.
    """
    from opscope.site.building import build_site  # here, so that other commands start quickly

    if not arguments.folder.strip():  # as from a shell variable that is not set
        raise InvalidArgumentError("DIR is empty. Name the folder to build the site in.")
    target = as_path(arguments.folder)
    build_site(target, course_files(instructor=False), partial(print, flush=True))
    print(f"Built the site in {target}. To try it, run this there and open the address it prints:")
    print("    python -m http.server --bind 127.0.0.1")
