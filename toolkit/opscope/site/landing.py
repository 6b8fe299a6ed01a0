"""The site's first page, which lists the notebooks by their own titles."""

import json
import re
import shutil
from html import escape
from pathlib import Path
from string import Template
from urllib.parse import quote

from opscope.core.version import VERSION
from opscope.formats.examples import notebooks_folder


def write_landing_page(site: Path, course: dict[Path, bytes]) -> None:
    lessons = sorted(path for path in course if path.match("lessons/*.ipynb"))
    labs = sorted(path for path in course if path.match("labs/*.ipynb"))
    page = Template(Path(__file__).with_name("landing.html").read_text(encoding="utf-8"))
    text = page.substitute(
        first_lesson=_address(lessons[0]),
        lessons="\n".join(_item(path, course[path]) for path in lessons),
        labs="\n".join(_item(path, course[path]) for path in labs),
        version=VERSION,
    )
    (site / "index.html").write_text(text, encoding="utf-8")
    shutil.copyfile(notebooks_folder().parent / "docs/images/stepper.png", site / "stepper.png")


def _address(path: Path) -> str:
    return f"lab/index.html?path={quote(path.as_posix())}"


def _item(path: Path, notebook: bytes) -> str:
    """A notebook begins with a heading such as `# 3. Scopes`. The list gives the number."""
    heading = "".join(json.loads(notebook)["cells"][0]["source"]).partition("\n")[0]
    title = re.sub("`(.*?)`", r"<code>\1</code>", escape(re.sub(r"^#\D*\d+[.:] ", "", heading)))
    return f'<li><a href="{_address(path)}">{title}</a></li>'
