"""Cut program text into tokens, each of which knows its line and column."""

import re
from typing import NamedTuple, NoReturn

from opscope.core.errors import ParseError, did_you_mean
from opscope.ir.names import PLAIN_NAME

MAX_TEXT_LENGTH = 50_000_000

_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_REAL = r"(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|inf|nan)"
_TOKEN = re.compile(
    rf"""(?P<skip>[\s\ufeff]+|(?:\#|//)[^\n]*)
    |(?P<value>%(?:{PLAIN_NAME}|{_STRING}))
    |(?P<string>{_STRING}|'[^'\\\n]*')
    |(?P<number>[+-]?(?>{_REAL})(?:[+-]{_REAL}j|j)?(?!\w))
    |(?P<place>@(?:\w+(?::[0-9]+)?|{_STRING}))
    |(?P<word>[^\W\d]\w*)
    |(?P<symbol>\.\.\.|[=,:()\[\]{{}}<>?*])
    |(?P<stray>.)
    |(?P<end>\Z)""",
    re.VERBOSE,
)


class Token(NamedTuple):
    kind: str
    text: str
    line: int
    offset: int

    def __str__(self) -> str:
        return "the end of the text" if self.kind == "end" else f"'{self.text[:40]}'"


class Tokens:
    """A cursor over the tokens of a text. `next` is the one that has not been taken yet."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_TEXT_LENGTH:
            raise ParseError(f"The text is longer than {MAX_TEXT_LENGTH:,} characters.", 1, 1)
        self.text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
        self._matches = _TOKEN.finditer(self.text)
        self._line = 1
        self.next = self._read()

    def take(self) -> Token:
        token = self.next
        if token.kind != "end":
            self.next = self._read()
        return token

    def accept(self, text: str) -> bool:
        """Take the next token if it is this one."""
        found = self.next.text == text
        if found:
            self.take()
        return found

    def expect(self, text: str, context: str = "") -> None:
        if not self.accept(text):
            hint = did_you_mean(self.next.text, [text]) if text.isalpha() else ""
            self.fail(f"Expected '{text}'{context}, but found {self.next}.{hint}")

    def expect_kind(self, kind: str, description: str) -> Token:
        if self.next.kind != kind:
            self.fail(f"Expected {description}, but found {self.next}.")
        return self.take()

    def fail(self, message: str, token: Token | None = None) -> NoReturn:
        """Raise an error that quotes the token's line and points at the token."""
        token = token or self.next
        start = self.text.rfind("\n", 0, token.offset) + 1
        before = self.text[start : token.offset][-70:].expandtabs(1)
        after = self.text[token.offset : token.offset + 70].partition("\n")[0]
        column = token.offset - start + 1
        excerpt = f"  {before}{after}\n  {' ' * len(before)}^"
        where = f"line {token.line}, column {column}"
        raise ParseError(f"{where}: {message}\n{excerpt}", token.line, column) from None

    def _read(self) -> Token:
        match = next(self._matches)
        while match.lastgroup == "skip":
            self._line += match[0].count("\n")
            match = next(self._matches)
        token = Token(match.lastgroup or "", match[0], self._line, match.start())
        if token.kind == "stray":
            self.fail(_explain_stray(token.text), token)
        return token


def _explain_stray(character: str) -> str:
    if character in "\"'":
        return "This quote is not closed on its line."
    if character in "\u201c\u201d\u2018\u2019":
        return 'This is a typographic quote. Use a straight one: ".'
    if character == "%":
        return 'A name must follow %, as in %x or %"my name".'
    if character in "0123456789":
        return "This is not a number."
    if character in "+-/":
        return f"There is no {character} operator here. Write ops as calls, as in add(%a, %b)."
    return f"The character {character!r} (U+{ord(character):04X}) has no meaning here."
