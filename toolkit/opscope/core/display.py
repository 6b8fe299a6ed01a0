"""The hook by which a notebook cell shows an object. Views are loaded only then."""

from typing import Any


class Displayed:
    """A mixin for whatever `opscope.views` can draw. Its `repr` is the text form."""

    __slots__ = ()

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> Any:
        from opscope.views import mimebundle

        return mimebundle(self)
