"""One visual language. Every role has a shape or a line of its own, so colour is never needed.

Hues are mid-tones and fills are translucent, so the same drawing suits a light and a dark page.
"""

INK, MUTED, PAPER = "#1b2230", "#566070", "#ffffff"
GREY, BLUE, GREEN, AMBER = "#7d8797", "#3b82d6", "#1f9d63", "#d9820b"
VIOLET, TEAL, RED, PINK = "#8f6ae0", "#149eb0", "#e0504f", "#d45fb0"

SVG_NAMESPACE = "http://www.w3.org/2000/svg"
FONT_SIZE = 12
LAYOUT_FONT = "Courier"
"""Both engines can measure it. The fonts that are shown are no wider."""

CHARACTER_WIDTH = 0.6 * FONT_SIZE
SHOWN_FONTS = "Menlo,Consolas,DejaVu Sans Mono,monospace"


def _filled(hue: str, opacity: str = "22", **more: str) -> dict[str, str]:
    return {"color": hue, "fillcolor": hue + opacity, **more}


def device_hue(number: int) -> str:
    hues = (BLUE, AMBER, GREEN, VIOLET, RED, TEAL, PINK, "#8f9a1c")
    return hues[number % len(hues)]


def tint(hue: str, opacity: float) -> str:
    """Return a translucent CSS colour, in the form that Jupyter lets untrusted HTML keep."""
    red, green, blue = bytes.fromhex(hue[1:])
    return f"rgba({red},{green},{blue},{opacity})"


GRAPH = {
    "bgcolor": "transparent",
    "compound": "true",
    "newrank": "true",
    "nodesep": "0.2",
    "ranksep": "0.28",
    "pad": "0.15",
    "fontcolor": MUTED,
}
NODE = {"shape": "box", "style": "filled", "margin": "0.11,0.06", "width": "0", "height": "0"}
EDGE = {"color": GREY, "arrowsize": "0.6", "fontcolor": MUTED}

ROUNDED = "filled,rounded"
NODES = {
    "op": _filled(BLUE, style=ROUNDED),
    "device": _filled(TEAL, "30", style=ROUNDED, penwidth="1.6"),
    "feed": _filled(GREEN, shape="invhouse"),
    "fetch": _filled(GREEN, peripheries="2"),
    "parameter": _filled(GREY, shape="cylinder"),
    "constant": _filled(GREY, "10", shape="note", margin="0.08,0.03"),
    "move": _filled(AMBER, "38", shape="box3d", penwidth="1.6", margin="0.14,0.09"),
    "collective": _filled(PINK, "38", shape="component", penwidth="1.6", margin="0.16,0.09"),
    "control": _filled(VIOLET, "38", shape="hexagon", penwidth="1.6"),
    "group": _filled(BLUE, "48", style=ROUNDED, penwidth="2"),
    "joint": _filled(VIOLET),
    "stack": _filled(GREY, "30", shape="tab"),
    "fold": _filled(VIOLET, "18", shape="folder", penwidth="1.6", margin="0.14,0.09"),
    "layer": _filled(BLUE, "14", shape="folder", penwidth="1.6", margin="0.22,0.09"),
    "port": _filled(GREY, "08", style="filled,rounded,dashed", margin="0.08,0.03"),
    "scope": _filled(GREY, "10", style=ROUNDED),
}
OUTLINES = {"invhouse": (1.15, 30), "hexagon": (1.35, 16)}
"""How much wider than its text a shape is, and how many points taller. Graphviz adds far more."""

EDGES = {
    "read": {"weight": "3"},
    "weight": {},
    "outside": {"color": GREY + "a8", "penwidth": "0.8", "weight": "3"},
    "joint": {"color": VIOLET, "weight": "24"},
    "control": {"color": VIOLET, "style": "dashed", "penwidth": "1.3"},
    "order": {"color": "transparent", "arrowhead": "none", "weight": "0"},
    "overwrite": {"color": RED, "penwidth": "2"},
    "random": {"color": VIOLET, "style": "dotted", "penwidth": "2"},
    "visible": {"color": VIOLET, "style": "dotted", "penwidth": "2"},
    "dropped": {"color": GREY + "90", "style": "dashed", "arrowhead": "empty"},
}

CLUSTERS = {
    "construct": _filled(VIOLET, "08", style=ROUNDED),
    "group": _filled(BLUE, "0c", style=ROUNDED, penwidth="1.6"),
    "branch": _filled(VIOLET, "05", style="filled,rounded,dashed"),
}
