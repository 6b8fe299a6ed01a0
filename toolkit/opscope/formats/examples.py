"""The notebooks and the small models that come with opscope."""

from pathlib import Path

from opscope.core.errors import FileMissingError, did_you_mean

_PACKAGE = Path(__file__).resolve().parents[1]


def notebooks_folder() -> Path:
    """A wheel carries the folder inside the package. In a checkout it is at the top."""
    installed = _PACKAGE / "notebooks"
    return installed if installed.is_dir() else _PACKAGE.parents[1] / "notebooks"


def example(name: str) -> Path:
    """Return the folder of a model that comes with opscope, for `load`."""
    models = notebooks_folder() / "models"
    names = sorted(folder.name for folder in models.iterdir() if folder.is_dir())
    if name not in names:
        raise FileMissingError(
            f"There is no example {name!r}.{did_you_mean(name, names)} "
            f"The examples are {', '.join(names)}."
        )
    return models / name
