"""Put a built site into the user's folder, and lose nothing that was there."""

import os
import shutil
import tempfile
from pathlib import Path

from opscope.core.errors import SaveError

MARKER = ".opscope-site"
"""It lists what a build put at the top of the folder. The rest, such as .git, is the user's."""


def check_folder(target: Path) -> None:
    """Only a new folder, an empty one or an earlier site will do."""
    nearest = next(path for path in (target, *target.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise SaveError(f"{nearest} is not a folder.")
    if not os.access(nearest, os.W_OK):
        raise SaveError(f"{nearest} is read-only.")
    if nearest == target and any(target.iterdir()) and not (target / MARKER).is_file():
        raise SaveError(
            f"{target} is not empty, and is not a site that opscope built. Name a new folder."
        )


def move_in(site: Path, target: Path) -> None:
    """Replace what an earlier build wrote. If that fails half way, put it back."""
    check_folder(target)  # again, since a build takes a while
    (site / MARKER).write_text("".join(f"{path.name}\n" for path in sorted(site.iterdir())))
    ours = {path.name for path in site.iterdir()}
    if (target / MARKER).exists():
        ours |= set((target / MARKER).read_text(errors="replace").splitlines())
    target.mkdir(parents=True, exist_ok=True)
    # The slow part, which can fill the disk, is this copy. All that follows it is renaming.
    with tempfile.TemporaryDirectory(prefix=".opscope-", dir=target) as draft:
        new, old = Path(draft, "new"), Path(draft, "old")
        shutil.copytree(site, new, copy_function=shutil.copyfile)
        old.mkdir()
        moves = [(path, old / path.name) for path in target.iterdir() if path.name in ours]
        moves += [(path, target / path.name) for path in new.iterdir()]
        done = []
        try:
            for source, destination in moves:
                done.append((source.rename(destination), source))
        except BaseException:
            for destination, source in reversed(done):
                destination.rename(source)
            raise
