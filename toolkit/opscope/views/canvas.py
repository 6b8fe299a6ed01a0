"""Pictures that need no layout engine, because they are rows of text, bars and wires."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from opscope.views import theme
from opscope.views.words import printable

ROW = 18
MARGIN = 12


def blank_svg(width: float, height: float) -> Element:
    """A picture cannot know the colour of its page, so it brings its own paper."""
    across, down = f"{width:.0f}", f"{height:.0f}"
    svg = Element("svg", xmlns=theme.SVG_NAMESPACE, width=across, height=down)
    svg.set("viewBox", f"0 0 {across} {down}")
    svg.set("font-family", theme.SHOWN_FONTS)
    svg.set("font-size", str(theme.FONT_SIZE))
    paper = {"class": "paper", "width": across, "height": down, "rx": "8", "fill": theme.PAPER}
    SubElement(svg, "rect", paper)
    return svg


def width_of(text: str) -> float:
    return len(printable(text)) * theme.CHARACTER_WIDTH


class Canvas:
    """`x` is in points and `row` in lines of text. The picture grows to hold what is put on it."""

    def __init__(self) -> None:
        self._parts: list[Element] = []
        self._width = self._rows = 0.0

    def text(self, x: float, row: float, words: str, hue: str = "", bold: bool = False) -> None:
        indent = width_of(words) - width_of(words.lstrip(" "))  # SVG drops leading spaces
        style = ({"fill": hue} if hue else {}) | ({"font-weight": "bold"} if bold else {})
        line = self._add("text", style, x=x + indent, y=(row + 0.72) * ROW)
        line.text = printable(words.lstrip(" "))
        self._reach(x + width_of(words), row + 1)

    def box(self, x: float, row: float, width: float, hue: str, outline: str = "") -> None:
        """`outline` is nothing, `solid`, or `dashed` around a box that is empty."""
        style = {"fill": hue, "fill-opacity": "0" if outline == "dashed" else "0.2"}
        style |= _stroke(hue, outline) if outline else {}
        self._add("rect", style, x=x, y=row * ROW + 1, width=width, height=ROW - 2, rx=3)
        self._reach(x + width, row + 1)

    def wire(self, start: tuple[float, float], end: tuple[float, float], line: str) -> None:
        """Join the middles of two rows, from left to right."""
        (x0, y0), (x1, y1) = ((x, (row + 0.5) * ROW) for x, row in (start, end))
        bend = (x0 + x1) / 2
        path = f"M{x0:.0f} {y0:.0f}C{bend:.0f} {y0:.0f} {bend:.0f} {y1:.0f} {x1:.0f} {y1:.0f}"
        self._add("path", {"d": path, "fill": "none"} | _stroke(theme.AMBER, line))

    def rule(self, x: float, first_row: float, last_row: float, hue: str) -> None:
        path = f"M{x:.0f} {first_row * ROW:.0f}V{last_row * ROW:.0f}"
        self._add("path", {"d": path} | _stroke(hue, "dashed"))

    @property
    def svg(self) -> str:
        svg = blank_svg(self._width + 2 * MARGIN, self._rows * ROW + 2 * MARGIN)
        group = SubElement(svg, "g", transform=f"translate({MARGIN} {MARGIN})", fill=theme.INK)
        group.extend(self._parts)
        return ElementTree.tostring(svg, encoding="unicode")

    def _add(self, name: str, style: dict[str, str], **geometry: float) -> Element:
        sizes = {key: f"{size:.0f}" for key, size in geometry.items()}
        self._parts.append(Element(name, sizes | style))
        return self._parts[-1]

    def _reach(self, x: float, rows: float) -> None:
        self._width, self._rows = max(self._width, x), max(self._rows, rows)


def _stroke(hue: str, line: str) -> dict[str, str]:
    return {"stroke": hue} | ({"stroke-dasharray": "4 3"} if line == "dashed" else {})
