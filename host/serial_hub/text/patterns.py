"""Users' regular expressions, under limits that keep one of them from stalling the hub."""

import asyncio
import contextlib
import functools
import re
from typing import TYPE_CHECKING, NamedTuple

from serial_hub.errors import Invalid, TimedOut

if TYPE_CHECKING:
    import regex

MAX_PATTERN_CHARS = 2048
# The library unrolls counted repeats, so `(a{9999}){9999}` would take gigabytes to compile.
MAX_UNROLLED = 100_000
SEARCH_LIMIT_S = 1.0
_ON_LOOP_LIMIT_S = 0.002
_TOKEN = r"(?s)\\.|\[\^?\]?(?:\\.|[^\]])*\]|\{\s*(\d+)[^}]*\}|."
_CONTROL = re.compile(
    r"[\x00-\x08\x0f-\x1f]|(?<!\\)(?:\\\\)*\\(?:(?:x|u00)(?:0[0-8fF]|1)|033|a|N\{ESC)"
)
_ENDS_IN_WILDCARD = re.compile(r"(?:(?<!\\)\.|\\S|\[\^[^\]]*\])[*+?)]+\Z")
_BARE_CR = re.compile(r"\r(?=[^\r\n])")
_LINE_START = r"(?:^|(?<=\r)(?=[^\r\n]))"
_LINE_END = r"(?=[\r\n])"
# A prompt has no line ending, so `$` also matches at the end of the text. But not after a letter or
# a digit, where the rest of a word or number may be on its way.
_LINE_OR_PROMPT_END = r"(?=[\r\n]|(?<=[^\w.,\r\n-])\Z)"

Span = tuple[int, int]


class Groups(NamedTuple):
    """What a match captured. A group that took no part is None."""

    whole: str
    numbered: list[str | None]
    named: dict[str, str | None]


def compiled(text: str) -> "regex.Pattern[str]":
    """Has no size limit, so pass only our own expressions, or one that `Pattern` has accepted."""
    import regex  # Slow to import, and most first calls have no pattern.

    return regex.compile(text)


class Pattern:
    def __init__(self, text: str, *, ignores_case: bool = False) -> None:
        if len(text) > MAX_PATTERN_CHARS or _unrolled_size(text) > MAX_UNROLLED:
            raise Invalid(
                f"regex is too large: at most {MAX_PATTERN_CHARS} characters, and "
                f"{MAX_UNROLLED} with its counted repeats written out; simplify it"
            )
        self._text = text
        self._ignores_case = ignores_case
        self.seeks_controls = _CONTROL.search(text) is not None
        """It has a control character, so match it against the raw text, not the shown text."""
        self._seeks_cr = re.search(r"\r|\\r|\\x0[dD]", text) is not None
        self._in_stream = self._compile(compiled(_TOKEN).sub(self._anchor, text))

    @property
    def matches_empty_text(self) -> bool:
        return self._in_stream.search("") is not None

    @functools.cached_property
    def _in_line(self) -> "regex.Pattern[str]":
        text = compiled(_TOKEN).sub(lambda t: r"(?=\r*$)" if t[0] == "$" else t[0], self._text)
        return self._compile(text)

    def _compile(self, text: str) -> "regex.Pattern[str]":
        import regex

        flags = regex.MULTILINE | (regex.IGNORECASE if self._ignores_case else 0)
        try:
            return regex.compile(text, flags, cache_pattern=False)
        except (regex.error, RecursionError) as error:
            raise Invalid(f"regex {self._text!r} is not valid: {error}; correct it") from None

    def _anchor(self, token: "regex.Match[str]") -> str:
        if token[0] == "$":
            takes_anything = _ENDS_IN_WILDCARD.search(self._text, 0, token.start())
            return _LINE_END if takes_anything else _LINE_OR_PROMPT_END
        return _LINE_START if token[0] == "^" and self._seeks_cr else token[0]

    def find(self, text: str, start: int = 0) -> Span | None:
        """The span of the first match in whole lines. May block for the whole time limit."""
        try:
            found = self._in_line.search(text, start, timeout=SEARCH_LIMIT_S, concurrent=True)
        except (TimeoutError, MemoryError):
            raise self._too_slow() from None
        return found.span() if found else None

    def find_all(self, text: str) -> list[Span]:
        """As `find`, for every match that is not empty."""
        try:
            found = self._in_line.finditer(text, timeout=SEARCH_LIMIT_S, concurrent=True)
            return [each.span() for each in found if each[0]]
        except (TimeoutError, MemoryError):
            raise self._too_slow() from None

    async def find_or_begun(self, text: str, start: int) -> tuple[Span, Groups | None]:
        """The first match and its groups, or else the end of `text` that may start one.

        More text may follow. It leaves the event loop only for a search that turns out slow.
        """
        text = text if self._seeks_cr else _BARE_CR.sub("\n", text)

        def search(limit_s: float) -> tuple[Span, Groups | None]:
            if found := self._in_stream.search(text, start, timeout=limit_s, concurrent=True):
                return found.span(), self._groups(found)
            begun = self._in_stream.search(
                text, start, partial=True, timeout=limit_s, concurrent=True
            )
            return (begun.start() if begun else len(text), len(text)), None

        try:
            with contextlib.suppress(TimeoutError):
                return search(_ON_LOOP_LIMIT_S)
            return await asyncio.to_thread(search, SEARCH_LIMIT_S)
        except (TimeoutError, MemoryError):
            raise self._too_slow() from None

    def _groups(self, found: "regex.Match[str]") -> Groups:
        def trimmed(text: str | None) -> str | None:
            """`.` takes the CR of a line's end, which is no part of the line."""
            return text.rstrip("\r") if text and not self._seeks_cr else text

        named = {name: trimmed(text) for name, text in found.groupdict().items()}
        return Groups(trimmed(found[0]) or "", [*map(trimmed, found.groups())], named)

    def _too_slow(self) -> TimedOut:
        return TimedOut(
            f"regex {self._text!r} took over {SEARCH_LIMIT_S:g} s on one piece of text; "
            "simplify it, above all its nested repeats"
        )


def _unrolled_size(text: str) -> int:
    open_groups, last_atom = [0], 0
    for token in compiled(_TOKEN).finditer(text):
        if token[0] == "(":
            open_groups.append(0)
        elif token[1]:
            repeats = max(int(token[1]), 1)
            open_groups[-1] += last_atom * (repeats - 1)
            last_atom *= repeats
        else:
            last_atom = open_groups.pop() if token[0] == ")" and len(open_groups) > 1 else 1
            open_groups[-1] += last_atom
    return sum(open_groups)
