"""For a terminal: gather a device's text into lines, and filter and highlight each as it ends."""

from collections.abc import Iterator

from serial_hub.text.filters import MARK, Filter, Highlight
from serial_hub.text.lines import AFTER_BARE_CR, Run, runs
from serial_hub.text.printable import inert

_MAX_LINE_CHARACTERS = 4096
_CODES = {"bold": "1", MARK: "7"} | {f"ansi{number}": f"3{number}" for number in range(8)}


class Sieve:
    def __init__(self, only: Filter, highlight: Highlight) -> None:
        self.filter, self.highlight = only, highlight
        self.unfinished = ""
        self._began = 0

    @property
    def is_on(self) -> bool:
        return bool(self.filter.text or self.highlight.text)

    def lines(self, text: str, ts: int) -> list[tuple[str, int]]:
        """Those that `text` ends, each with the time at which it began."""
        began = self._began if self.unfinished else ts
        *ended, self.unfinished = AFTER_BARE_CR.sub("\n", self.unfinished + text).split("\n")
        if len(self.unfinished) > _MAX_LINE_CHARACTERS:
            ended, self.unfinished = [*ended, self.unfinished], ""
        self._began = ts if ended else began
        return [(line, ts if index else began) for index, line in enumerate(ended)]

    def sift(self, line: str) -> str | None:
        """The line as it is to be drawn, if at all. May raise TimedOut."""
        parts = runs(line, strings=False)
        if not self.filter.passes("".join(text for text, _ in parts)):
            return None
        return "".join(_coloured(self.highlight.apply(parts)))


def _coloured(parts: list[Run]) -> Iterator[str]:
    for text, style in parts:
        codes = ";".join(_CODES[name] for name in style.split())
        safe = "\t".join(map(inert, text.split("\t")))
        yield f"\x1b[{codes}m{safe}\x1b[0m" if codes else safe
