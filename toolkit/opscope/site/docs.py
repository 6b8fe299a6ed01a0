"""The README and `docs/` as a site, built by Sphinx, with search and a reference.

The pages are written to be read in a repository. Here they all lie in one folder, beside the
site's `lab/`, so each link is first pointed at where its target will be.
"""

import os
import posixpath
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import quote

from opscope.core.errors import PreconditionError
from opscope.core.version import VERSION
from opscope.formats.examples import notebooks_folder
from opscope.site.reference import reference_pages

ROOT = notebooks_folder().parent
"""The checkout, or in a wheel the package. Each has README.md, docs/ and notebooks/."""

# Code comes first, so that `table[0](x)` in an example is not taken for a link.
LINK = re.compile(r"```.*?```|`[^`]*`|\[(?P<label>[^\[\]]*)\]\((?P<target>[^)\s]+)\)", re.DOTALL)

SETTINGS = {
    "project": "opscope",
    "release": VERSION,
    "extensions": ["myst_parser", "sphinx.ext.autodoc", "opscope.site.reference"],
    "myst_heading_anchors": 4,
    "myst_url_schemes": {"http": None, "https": None, "lab": "../lab/index.html?path={{path}}"},
    "default_role": "code",  # docstrings put code in single backticks, as Markdown does
    "highlight_language": "text",
    "smartquotes": False,
    "add_module_names": False,
    "toc_object_entries_show_parents": "hide",
    "autodoc_default_options": {"members": True},
    "autodoc_inherit_docstrings": False,
    "autodoc_member_order": "bysource",
    "autodoc_typehints": "none",
    "html_theme": "furo",  # it brings all its files, and uses the reader's own fonts
    "html_title": "opscope",
    "html_copy_source": False,
    "html_show_copyright": False,
    "html_static_path": ["static"],
    "html_css_files": ["docs.css"],
}


def build_docs(target: Path) -> None:
    """Write the docs into this folder. A broken link or a malformed docstring is an error."""
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "source")
        shutil.copytree(ROOT / "docs/images", source / "images")
        (source / "static").mkdir()
        shutil.copy(Path(__file__).with_name("docs.css"), source / "static")
        settings = "".join(f"{name} = {value!r}\n" for name, value in SETTINGS.items())
        for name, text in {"conf.py": settings, **pages(ROOT)}.items():
            (source / name).write_text(text, encoding="utf-8")
        _run_sphinx(source, target, Path(scratch, "cache"))


def pages(root: Path) -> dict[str, str]:
    """Return each page as Sphinx is to read it, by its file's name."""
    names = {"README.md": "index.md", "notebooks/README.md": "lessons.md"}
    names |= {f"docs/{file.name}": file.name for file in sorted(root.glob("docs/*.md"))}
    texts = {
        name: _relinked((root / path).read_text(encoding="utf-8"), path, names)
        for path, name in names.items()
    }
    # The README's table gives the order. A page that it does not list comes last.
    listed = re.findall(r"\]\(([\w-]+\.md)", texts["index.md"].rpartition("\n## Docs\n")[2])
    order = [name for name in dict.fromkeys([*listed, *texts]) if name != "index.md"]
    order[order.index("lessons.md")] = "The lessons <lessons.md>"
    reference = reference_pages()
    texts["index.md"] += _menu("Manual", order) + _menu("Reference", list(reference))
    return texts | reference


def _relinked(text: str, path: str, names: dict[str, str]) -> str:
    def replace(match: re.Match[str]) -> str:
        label, target = match["label"], match["target"]
        if target is None or target.startswith(("#", "http://", "https://")):
            return match[0]
        file, mark, anchor = target.partition("#")
        file = posixpath.normpath(posixpath.join(posixpath.dirname(path), file))
        if file in names:
            return f"[{label}]({names[file]}{mark}{anchor})"
        if file.startswith("docs/"):  # a picture, or a missing page, which Sphinx will report
            return f"[{label}]({file.removeprefix('docs/')})"
        if file.startswith("notebooks/"):
            return f"[{label}](lab:{quote(file.removeprefix('notebooks/'))})"
        return label  # the site does not carry the rest of the repository

    return LINK.sub(replace, text)


def _menu(caption: str, names: list[str]) -> str:
    return "\n".join(["", "```{toctree}", f":caption: {caption}", ":hidden:", *names, "```", ""])


def _run_sphinx(source: Path, target: Path, cache: Path) -> None:
    """It has a process of its own, because it changes the logging and docutils of its process."""
    options = ["--quiet", "--no-color", "--fail-on-warning", "--doctree-dir", str(cache)]
    result = subprocess.run(
        [sys.executable, "-P", "-m", "sphinx", *options, str(source), str(target)],
        env=os.environ | {"PYTHONIOENCODING": "utf-8"},
        capture_output=True,
        encoding="utf-8",
    )
    if result.returncode:
        problems = result.stderr.replace(f"{source}{os.sep}", "").strip()
        raise PreconditionError(f"Sphinx could not build the docs:\n{problems}")
