"""The pages of the reference. What they show is what a release promises to keep.

That is the `__all__` of these packages, and each member of their classes that has a docstring and
is not listed as internal.
"""

import importlib
import inspect
import re
from typing import Any

_FOLDERS = (
    "nn optim dist views labs ir scope ops dispatch passes executor autodiff "
    "sparse streams simulation"
)
PACKAGES = ["opscope", *(f"opscope.{name}" for name in _FOLDERS.split())]

# Other folders of opscope use these members, so they have no underscore. They may change.
INTERNAL = {
    "Adam": ["decayed"],
    "AdamW": ["decayed"],
    "Allocator": ["poll", "release_idle_chunks", "settle"],
    "DistTensor": ["flags", "handle", "inspected", "map", "numbers"],
    "Hardware": ["needs"],
    "Mesh": ["device", "groups", "members", "place"],
    "Operation": ["credit", "region", "unrolled"],
    "PreparedOp": ["announce", "cost", "needed_transforms", "quiet_function", "retry_or_explain"],
    "Program": ["ops_of"],
    "ScopeExplorer": ["set_state"],
    "SelectedRows": ["with_value"],
    "Stepper": ["set_state"],
    "Trace": ["other_hardware", "started_at"],
    "Type": ["could_be", "is_external", "is_tensor", "is_uniform"],
    "Value": ["assignments"],
}

# A user is given these and never calls the class, so its parameters are no part of the promise.
NOT_CALLED = ["DistTensor", "MergedTrace", "Optimizer", "PreparedOp", "Tensor", "Trace"]

# A constant does not know where it was defined, and its docstring is there.
CONSTANTS = {
    "Array": "opscope.core.payloads",
    "DEFAULT_PASSES": "opscope.passes.pipeline",
    "IntArray": "opscope.dispatch.attributes",
    "Scalar": "opscope.dispatch.attributes",
}


def reference_pages() -> dict[str, str]:
    """Return a page of directives for each package, which Sphinx fills from the docstrings."""
    described: dict[Any, str] = {}
    pages = {}
    for package in PACKAGES:
        module = importlib.import_module(package)
        parts = [f"{package}\n{'=' * len(package)}", f".. automodule:: {package}\n   :no-members:"]
        for name in sorted(module.__all__, key=str.lower):
            thing, path = getattr(module, name), f"{package}.{name}"
            if inspect.ismodule(thing):
                if thing.__name__ not in PACKAGES:
                    parts.append(f".. rubric:: {path}\n\n.. automodule:: {path}")
                    parts.append(f".. currentmodule:: {package}")
            elif name in CONSTANTS:
                parts.append(f".. autodata:: {CONSTANTS[name]}.{name}\n   :no-value:")
            elif (first := described.setdefault(thing, path)) != path:
                parts.append(f".. py:class:: {name}\n\n   The same as :py:obj:`{first}`.")
            elif inspect.isclass(thing):
                parts.append(_class_directive(name, thing))
            else:
                parts.append(f".. autofunction:: {name}")
        pages[f"{package}.rst"] = "\n\n".join(parts) + "\n"
    return pages


def _class_directive(name: str, cls: type) -> str:
    signature = "()" if name in NOT_CALLED else ""
    if hasattr(cls, "traits"):  # a widget's `__new__` takes anything, and Sphinx would show that
        _, *parameters = inspect.signature(vars(cls)["__init__"]).parameters.values()
        signature = str(inspect.Signature([x.replace(annotation=x.empty) for x in parameters]))
    lines = [f".. autoclass:: {name}{signature}"]
    if name in INTERNAL:
        lines.append(f"   :exclude-members: {', '.join(INTERNAL[name])}")
    if cls.__module__ == "opscope.optim.optimizers" and name != "Optimizer":
        lines.append("\n   It has the methods of :py:class:`Optimizer`.")
    return "\n".join(lines)


def setup(sphinx: Any) -> None:
    """Sphinx calls this, since this file is one of its extensions."""
    sphinx.connect("doctree-read", _drop_filler)
    sphinx.connect("autodoc-process-signature", _name_defaults)


def _name_defaults(*event: Any) -> tuple[str | None, str | None]:
    """Write a default as it is typed: `last_users`, not `<function last_users>`."""
    *_, signature, returns = event
    named = re.sub(r"<(?:function|enum) '?(\w+)'?>", r"\1", signature or "")
    return named.replace("<factory>", "...") or None, returns


def _drop_filler(sphinx: Any, page: Any) -> None:
    """Python and Sphinx write these for a field or a type alias, and they tell a user nothing."""
    for paragraph in list(page.findall(lambda node: node.tagname == "paragraph")):
        if paragraph.astext().startswith(("Alias for field number", "alias of ")):
            paragraph.parent.remove(paragraph)
