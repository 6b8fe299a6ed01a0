"""HTML that needs no kernel and no trust.

Jupyter strips style sheets and inline SVG from an untrusted notebook. It keeps `style` attributes
and images. Text takes the page's colour, so that it suits every theme.
"""

import base64
from collections.abc import Sequence
from html import escape
from xml.etree import ElementTree

from opscope.views import theme
from opscope.views.words import printable

MAX_LINES = 200
SMALLEST_SCALE = 0.55
TALLEST = 2000
"""A taller picture scrolls in a window, or the next cell would be many screens away."""

MONO = "font-family:monospace;font-size:12px;line-height:1.5"
CELL = "text-align:left;padding:1px 16px 1px 0"
RULE = f"1px solid {theme.tint(theme.GREY, 0.45)}"
BOX = f"border:{RULE};border-radius:6px;padding:4px 10px 6px;margin-top:6px"


def text(words: str) -> str:
    return escape(printable(words), quote=False)


def tag(name: str, inner: str, style: str = "") -> str:
    """`inner` is HTML already. A user's words must have gone through `text`."""
    return f'<{name} style="{style}">{inner}</{name}>' if style else f"<{name}>{inner}</{name}>"


def page(*parts: str) -> str:
    """The classes keep MathJax from reading two dollar signs in names as a formula."""
    return f'<div class="opscope tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def aside(words: str, name: str = "div") -> str:
    return tag(name, text(words), f"color:{theme.GREY}") if words else ""


def fold(summary: str, html: str) -> str:
    return tag("details", tag("summary", summary, "cursor:pointer") + html)


def image(svg: str, description: str) -> str:
    """The picture shrinks to fit the cell while it stays legible. After that it scrolls."""
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    width, height = size_of(svg)
    least = SMALLEST_SCALE * width
    style = f"max-width:100%;min-width:{least:.0f}px"
    picture = f'<img src="{source}" alt="{escape(printable(description))}" style="{style}">'
    is_tall = height > TALLEST
    return tag("div", picture, "max-height:640px;overflow:auto" if is_tall else "overflow-x:auto")


def size_of(svg: str) -> tuple[int, int]:
    root = ElementTree.fromstring(svg)
    return int(root.attrib["width"]), int(root.attrib["height"])


def lines(rows: Sequence[str], rest: str = "print() shows them all") -> str:
    """Stack rows of HTML in a fixed-width font. A notebook stores them, so there is a limit."""
    shown = list(rows[:MAX_LINES])
    if len(rows) > MAX_LINES:
        shown.append(aside(f"... and {len(rows) - MAX_LINES:,} more lines: {rest}."))
    return tag("div", "".join(shown), f"{MONO};white-space:pre-wrap")


def listing(source: str, rest: str = "print() shows them all") -> str:
    rows = (line or " " for line in source.splitlines())  # an empty div would have no height
    return lines([tag("div", text(row)) for row in rows], rest)


def badge(words: str, hue: str) -> str:
    style = f"background-color:{theme.tint(hue, 0.22)};padding:0 5px;border-radius:3px"
    return tag("b", text(words), f"{style};white-space:nowrap")


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The headings are words, and the cells are HTML."""

    def row(name: str, cells: Sequence[str], style: str = "") -> str:
        inner = "".join(tag(name, cell, CELL + style) for cell in cells)
        return tag("tr", inner, "background:transparent")

    head = row("th", list(map(text, headings)), f";border-bottom:{RULE}") if headings else ""
    body = "".join(row("td", cells) for cells in rows)
    return tag("table", head + body, "margin:5px 0;font-size:12px;table-layout:auto")
