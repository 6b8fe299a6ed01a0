"""Make Graphviz's SVG small and alike for both engines, since notebooks store it."""

import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from opscope.views import theme
from opscope.views.canvas import blank_svg
from opscope.views.engine import engine_error, lay_out, layout_engine

GEOMETRY = ("d", "points", "x", "y")


def render(dot: str) -> str:
    try:
        drawn = ElementTree.fromstring(lay_out(dot))
    except ElementTree.ParseError as error:
        raise engine_error(layout_engine(), error) from error
    for element in drawn.iter():
        _shorten(element)
    for group in drawn.iter("g"):
        _restyle(group)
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
