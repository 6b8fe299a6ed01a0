"""Make Graphviz's SVG small and alike for both engines, since notebooks store it."""

import json
import re
from collections.abc import Mapping, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from opscope.views import theme
from opscope.views.canvas import blank_svg
from opscope.views.drawing import Drawing
from opscope.views.engine import engine_error, lay_out_all, layout_engine

GEOMETRY = ("d", "points", "x", "y")


def render_all(drawings: Sequence[Drawing], linked: bool = False) -> list[str]:
    """If `linked`, a line that is a link has its names in `data-names`, as JSON."""
    laid_out = lay_out_all(tuple(drawing.dot for drawing in drawings))
    pairs = zip(laid_out, drawings, strict=True)
    return [_tidied(svg, drawing.links if linked else {}) for svg, drawing in pairs]


def _tidied(laid_out: bytes, links: Mapping[str, Mapping[int, list[str]]]) -> str:
    try:
        drawn = ElementTree.fromstring(laid_out)
    except ElementTree.ParseError as error:
        raise engine_error(layout_engine(), error) from error
    for element in drawn.iter():
        _shorten(element)
    for group in drawn.iter("g"):
        _restyle(group)
        named = links.get(group.attrib["data-id"], {})
        for number, line in enumerate(group.findall("text")):
            if number in named:
                line.set("data-names", json.dumps(named[number]))
    svg = blank_svg(*map(float, drawn.attrib["viewBox"].split()[2:]))
    svg.set("text-anchor", "middle")
    svg.set("fill", theme.MUTED)
    svg.extend(drawn)
    return ElementTree.tostring(svg, encoding="unicode")


def _shorten(element: Element) -> None:
    element.tag, element.tail = element.tag.removeprefix(f"{{{theme.SVG_NAMESPACE}}}"), None
    if element.tag != "text":
        element.text = None
    for key, value in element.items():
        if key in GEOMETRY:
            element.set(key, re.sub(r"\d+\.\d+", _one_decimal, value))
        elif key.endswith("opacity"):
            element.set(key, f"{float(value):.2f}")


def _one_decimal(number: re.Match[str]) -> str:
    return f"{float(number[0]):.1f}".removesuffix(".0")


def _restyle(group: Element) -> None:
    # An id must be unique in a page, and a page may show one graph twice.
    group.set("data-id", group.attrib.pop("id", ""))
    for title in group.findall("title"):
        group.remove(title)
    lines = group.findall("text")
    for line in lines:
        kept = ("x", "y") if line.get("text-anchor") == "middle" else ("x", "y", "text-anchor")
        line.attrib = {key: line.attrib[key] for key in kept}
    if lines and group.get("class", "").startswith(("node", "cluster")):
        lines[0].attrib |= {"fill": theme.INK, "font-weight": "bold"}
