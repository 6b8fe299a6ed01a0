"""Texts and vocabularies in a captured function.

A list of `str` is a Python value, which the function may use as it likes: it can name the layers to
run. So the first trace sees the list itself, and only notes which lists are tokenized. A second
trace is shown each of those as a feed of type `strings`, and then one program serves all texts. If
the function needs the texts in Python too, as in `[t.strip() for t in texts]`, that trace fails.
The first one stands, with the texts as a parameter, and other texts mean another capture.
"""

from typing import Any

from opscope.capture.inputs import OpenTexts
from opscope.capture.keys import Lasting
from opscope.capture.state import current
from opscope.capture.values import Captured
from opscope.core.errors import InvalidArgumentError
from opscope.core.payloads import Payload
from opscope.ops.strings import Strings
from opscope.ops.tokenizing import checked_vocab, tokenize_op


def tokenize(
    texts: Any, vocab: Any, pairs: Any = None, lower: bool = True, max_length: Any = None
) -> tuple[Any, Any]:
    given = [strings_handle(texts), payload_handle(checked_vocab(vocab))]
    given += [] if pairs is None else [strings_handle(pairs)]
    ids, segments = tokenize_op(*given, lower=lower, max_length=max_length)
    return ids, segments


def strings_handle(texts: Any) -> Captured:
    if isinstance(texts, OpenTexts):
        return texts.handle
    capture = current()
    capture.texts.add(name := capture.guards.name_of(texts))
    if any(capture.guards.opening.axes.get(name, {}).values()):
        raise InvalidArgumentError(
            f"dynamic names the size of {name}, and texts have none to check. Leave {name} out: "
            "one capture serves any number of texts."
        )
    return payload_handle(Strings(texts), "texts")


def payload_handle(payload: Payload, name: str = "") -> Captured:
    """Return a handle on a payload that the program keeps as a parameter."""
    guards, lasting = current().guards, Lasting(payload)
    if known := guards.seen.get((Lasting, id(payload))):
        lasting = known.thing
    name = name or guards.names.get(id(payload), payload.spelling)
    handle: Captured = guards.read((Lasting, id(payload)), name, lambda: lasting)
    return handle
