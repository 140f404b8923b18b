"""Which received lines a view shows, and what stands out in them.

Both go by what a line shows, so colours and erased text make no difference. A pattern is a regular
expression, and ignores case unless it has a capital letter. A slow one raises TimedOut.
"""

import re

from serial_hub.errors import Invalid
from serial_hub.text.levels import Level, level_of
from serial_hub.text.lines import Run, joined
from serial_hub.text.patterns import Pattern

FILTER_PRESETS = {f"@{level.name}": level for level in Level if level is not Level.debug}
"""Each hides the lines of lower levels. Lines with no level stay, because a crash dump has none."""
LEVELS = "@levels"
"""The highlight that colours errors, warnings and debug lines."""
MARK = "mark"
"""The style of what a highlight's pattern matches."""

_LEVEL_COLOURS = {Level.error: "ansi1", Level.warning: "ansi3", Level.debug: "ansi6"}


class Filter:
    def __init__(self, text: str) -> None:
        """A pattern for the lines to show, `!` and one for those to hide, or a preset."""
        self.text = text
        self._lowest = FILTER_PRESETS.get(text)
        self._hides = text.startswith("!") and text != "!"
        pattern = text[1:] if self._hides else text
        is_pattern = pattern and self._lowest is None
        self._pattern = _pattern(pattern, ", ".join(FILTER_PRESETS)) if is_pattern else None

    def passes(self, shown_line: str) -> bool:
        if self._lowest is not None:
            return (level_of(shown_line) or Level.error) <= self._lowest
        return not self._pattern or (self._pattern.find(shown_line) is None) == self._hides


class Highlight:
    def __init__(self, text: str) -> None:
        """A pattern, `@levels`, or `@levels` and a pattern with a space between."""
        self.text = text
        first, _, rest = text.partition(" ")
        self._colours_levels = first == LEVELS
        pattern = rest if self._colours_levels else text
        self._pattern = _pattern(pattern, LEVELS) if pattern else None

    def apply(self, runs: list[Run]) -> list[Run]:
        """The runs of one line, with MARK added to the style of each match."""
        line = "".join(text for text, _ in runs)
        level = level_of(line) if self._colours_levels else None
        if level is not None and level in _LEVEL_COLOURS:
            colour = _LEVEL_COLOURS[level]
            runs = [(t, s if "ansi" in s else f"{colour} {s}".strip()) for t, s in runs]
        return marked(runs, self._pattern) if self._pattern else runs


def marked(runs: list[Run], pattern: Pattern) -> list[Run]:
    """The runs of one line, with MARK added to the style of each match."""
    line = "".join(text for text, _ in runs)
    if not (spans := pattern.find_all(line)):
        return runs
    styles = [style for text, style in runs for _ in text]
    for start, end in spans:
        styles[start:end] = [f"{style} {MARK}".strip() for style in styles[start:end]]
    return joined(zip(line, styles, strict=True))


def _pattern(text: str, presets: str) -> Pattern:
    if re.fullmatch(r"@[a-z-]+", text):
        raise Invalid(rf"{text} is not a preset here; use {presets}, or \{text} for that text")
    has_capital = any(map(str.isupper, re.sub(r"\\.", "", text)))
    return Pattern(text, ignores_case=not has_capital)
