"""Names for values: how they are written, and how to get one that is not taken."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator

PLAIN_NAME = r"[\w.]+"
EXPORTED = "export "
"""Among the places of a run's feeds, this before a name says where that result belongs."""

_is_plain = re.compile(PLAIN_NAME).fullmatch


def name_text(name: str) -> str:
    """Return `%x`, or `%"ns::x"` for a name that needs quotes."""
    return f"%{name}" if _is_plain(name) else f"%{json.dumps(name, ensure_ascii=False)}"


def shortened(name: str, limit: int) -> str:
    """Cut the middle from a long name. An imported one is a path, whose two ends both matter."""
    head = (limit - 3) * 4 // 9
    return name if len(name) <= limit else f"{name[:head]}...{name[head + 3 - limit :]}"


def bare_name(typed: str, known: Container[str]) -> str:
    """Return the name that a user means by `x`, `%x` or `%"ns::x"`."""
    if typed in known or not typed.startswith("%"):
        return typed
    try:
        return str(json.loads(typed[1:])) if typed.startswith('%"') else typed[1:]
    except ValueError:
        return typed


class Namer:
    """Hands out names that differ from each other and from those already taken."""

    def __init__(self, taken: Iterable[str] = (), separator: str = ".") -> None:
        self.taken, self.separator = set(taken), separator
        self._counters: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))

    def fresh(self, hint: str = "") -> str:
        """Return the hint if it is free, and otherwise the hint with a number, or a number."""
        name = hint
        while not name or name in self.taken:
            number = next(self._counters[hint])
            name = f"{hint}{self.separator}{number}" if hint else str(number)
        self.taken.add(name)
        return name
