"""A scope maps names to variables, and is a node in a tree of scopes.

A model's weights must outlast every run, while a branch's temporaries must not be seen outside it.
A tree gives both. A lookup starts in one scope and climbs towards the root, and never goes down:

>>> root = Scope()
>>> branch = root.new_scope("branch")
>>> root.var("w").set([1.0, 2.0])
>>> branch.var("t").set([3.0])
>>> branch.find_var("w") is root.find_var("w"), root.find_var("t")
(True, None)

`var` only ever looks in its own scope, so it can hide an ancestor's variable. And dropping a scope
takes all of its variables with it:

>>> branch.var("w") is root.var("w")
False
>>> root.drop_kids()
>>> root
scope root
  w: float64[2] on cpu  [1, 2]

Threads may share a scope. So it has two locks: one for its variables, and one for its *kids*, the
scopes directly below it. A lookup that climbs the tree keeps the kid's lock while it takes the
parent's. Nobody locks in the other order, so two lookups can never wait for each other. In Paddle
this is `scope.cc`.
"""

import itertools
from collections.abc import Iterable

from opscope.core.display import Displayed
from opscope.core.errors import AlreadyExistsError, InvalidTypeError, NotFoundError, did_you_mean
from opscope.core.events import Event, Reason, emit, listener
from opscope.scope.locks import ReadWriteLock
from opscope.scope.snapshot import BufferNumbers, ScopeState
from opscope.scope.variable import Variable


class Scope(Displayed):
    """A table of variables, which also sees those of its `parent`.

    `name` is only a label for pictures and events.
    """

    def __init__(self, name: str = "root", *, parent: "Scope | None" = None) -> None:
        self.name = name
        self.parent = parent
        self.can_reuse = False  # a pool of scopes sets this on those that no call is using
        self._vars: dict[str, Variable] = {}
        self._kids: list[Scope] = []
        self._vars_lock = ReadWriteLock(name, "vars")
        self._kids_lock = ReadWriteLock(name, "kids")
        self._counter = itertools.count()

    # Variables

    def var(self, name: str) -> Variable:
        """Return the local variable, creating it if need be. It shadows a parent's."""
        with self._vars_lock.writing():
            return self.var_lock_free(name)

    def var_lock_free(self, name: str) -> Variable:
        """`var` without the lock, for a caller that owns this scope."""
        if _checked(name) not in self._vars:
            self._vars[name] = Variable()
        return self._vars[name]

    def new_var(self) -> tuple[str, Variable]:
        """Create a variable under a generated name, and return both."""
        with self._vars_lock.writing():
            name = self._unused_name()
            return name, self.var_lock_free(name)

    def find_var(self, name: str) -> Variable | None:
        """Return the nearest variable of this name, here or in an ancestor."""
        with self._vars_lock.reading():
            return self.find_var_lock_free(name)

    def find_var_lock_free(self, name: str) -> Variable | None:
        """`find_var` without this scope's lock. The ancestors are shared, so theirs are taken."""
        found = self._look_up(name)
        if found is None and self.parent is not None:
            return self.parent.find_var(name)
        return found

    def find_local_var(self, name: str) -> Variable | None:
        """Return the variable of this name in this scope itself, or None."""
        with self._vars_lock.reading():
            return self._look_up(name)

    def get_var(self, name: str) -> Variable:
        """`find_var`, with an error on a miss."""
        found = self.find_var(name)
        if found is None:
            raise NotFoundError(
                f"No variable {name!r} is in scope {self.name} or its ancestors, and a lookup "
                f"never goes down to the kids.{did_you_mean(name, self.local_vars())}"
            )
        return found

    def local_vars(self) -> dict[str, Variable]:
        """Return this scope's own variables, by name."""
        with self._vars_lock.reading():
            return dict(self._vars)

    def erase_vars(self, names: Iterable[str] | str) -> None:
        """Remove local variables. Unknown names are ignored."""
        is_many = isinstance(names, Iterable) and not isinstance(names, str)
        doomed = list(names) if is_many else [_checked(names)]
        with self._vars_lock.writing():
            for name in doomed:
                self._vars.pop(name, None)

    def rename(self, old: str, new: str | None = None) -> str:
        """Give a local variable another name, or a generated one. It stays the same object."""
        with self._vars_lock.writing():
            if old not in self._vars:
                raise NotFoundError(f"Scope {self.name} has no local variable {old!r} to rename.")
            new = self._unused_name() if new is None else _checked(new)
            if new in self._vars:
                raise AlreadyExistsError(f"Scope {self.name} already has a variable {new!r}.")
            self._vars[new] = self._vars.pop(old)
            return new

    # Kids

    @property
    def kids(self) -> tuple["Scope", ...]:
        """The children that this scope owns."""
        with self._kids_lock.reading():
            return tuple(self._kids)

    def new_scope(self, name: str | None = None) -> "Scope":
        """Create a child that this scope owns."""
        with self._kids_lock.writing():
            kid = Scope(name or f"{self.name}.{len(self._kids)}", parent=self)
            self._kids.append(kid)
            return kid

    def new_tmp_scope(self, name: str = "temporary") -> "Scope":
        """Create a child that the caller owns. It sees this scope, which never hears of it."""
        return Scope(name, parent=self)

    def drop_kids(self) -> None:
        """Destroy every descendant. The local variables stay."""
        with self._kids_lock.writing():
            dropped, self._kids = self._kids, []
        for kid in dropped:
            kid._destroy()

    def delete_scope(self, kid: "Scope") -> None:
        """Destroy one direct kid and its descendants."""
        with self._kids_lock.writing():
            if kid not in self._kids:
                name = getattr(kid, "name", kid)
                raise NotFoundError(f"Scope {name} is not a direct kid of scope {self.name}.")
            self._kids.remove(kid)
        kid._destroy()

    # Looking at a scope

    def snapshot(self) -> ScopeState:
        """Describe this scope and its descendants as they are now."""
        return self._snapshot(BufferNumbers())

    def __repr__(self) -> str:
        return repr(self.snapshot())

    def _snapshot(self, buffers: BufferNumbers) -> ScopeState:
        contents = {name: buffers.describe(var.value) for name, var in self.local_vars().items()}
        return ScopeState(self.name, contents, [kid._snapshot(buffers) for kid in self.kids])

    def _look_up(self, name: str) -> Variable | None:
        found = self._vars.get(_checked(name))
        if listener() is not None:
            template = "Found {name} in scope {scope}." if found else "No {name} in scope {scope}."
            emit(Event("lookup", Reason(template, name=name, scope=self.name, found=bool(found))))
        return found

    def _unused_name(self) -> str:
        # Paddle numbers by the size of the table, which repeats after an erasure.
        names = (f"{self.name}.var_{number}" for number in self._counter)
        return next(name for name in names if name not in self._vars)

    def _destroy(self) -> None:
        self.drop_kids()
        with self._vars_lock.writing():
            for variable in self._vars.values():
                variable.clear()
            self._vars.clear()
            self.parent = None


def _checked(name: object) -> str:
    if not isinstance(name, str):
        raise InvalidTypeError(f"A variable's name is a string, not {type(name).__name__}.")
    return name
