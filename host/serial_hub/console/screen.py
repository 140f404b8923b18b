"""Read a console's text as a person would: prompts, pagers, log lines and redraws. No I/O."""

import re
from dataclasses import dataclass

from serial_hub.text.lines import shown

# Linux, systemd, Zephyr and ESP-IDF. The forms are strict, because matches are cut from the output.
_LOG_LINE = re.compile(
    r"(?:\[ *\d+\.\d{6}\][ \[]|\[(?:  OK  |FAILED)\] |\[[\d:.,]+\] <(?:err|wrn|inf|dbg)> "
    r"|[EWIDV] \(\d+\) [\w.-]+: )[^\n]{0,4096}\n"
)
# A terminal erases a row at CR and "erase line". In the log, that CR ends a line, which is kept.
_ERASED = re.compile(r"^[^\n]*\r\x1b\[0?K", re.MULTILINE)
# Not a progress bar's `45%` or `Loading: #`, and not a prompt with something typed after it.
_PROMPT = re.compile(r"(?!.*[#$>] +\S).{0,200}(?:(?<!#)(?<!: )#|[$>\u276f]|(?<!\d)%(?= )) *")
_QUESTION = re.compile(r"(?:\?|[\[(<]y(?:es)?/no?\S*[\])>]|\[confirm\])[ :>]*$", re.IGNORECASE)
_PAGER = re.compile(r"-- ?more ?--|\(END\)|^:$|^lines \d+-\d+|press RETURN", re.IGNORECASE)
_STANDOUT = re.compile(r"\x1b\[7m[^\n]*\Z")
_LOGIN = re.compile(r"(?<!last )\b(?:login|username): *$", re.IGNORECASE)
_PASSWORD = re.compile(r"\bpassword(?: for \S+)?: *$", re.IGNORECASE)


@dataclass(frozen=True)
class Screen:
    text: str
    """Without colours and log lines. A line that a log line broke into is whole again."""
    logs: list[tuple[int, str]]
    """Each log line, and where in `text` it stood."""
    ends_in_standout: bool

    @classmethod
    def of(cls, received: str) -> "Screen":
        visible = shown(_ERASED.sub("", received))
        logs, removed = [], 0
        for line in _LOG_LINE.finditer(visible):
            logs.append((line.start() - removed, line[0]))
            removed += len(line[0])
        last_row = received[received.rfind("\n") + 1 :][-512:]
        return cls(_LOG_LINE.sub("", visible), logs, bool(_STANDOUT.search(last_row)))

    @property
    def last_line(self) -> str:
        return _last_drawn(self.text[self.text.rfind("\n") + 1 :]).strip("\0\a")

    @property
    def asks_for_user(self) -> bool:
        return bool(_LOGIN.search(self.last_line))

    @property
    def asks_for_password(self) -> bool:
        return bool(_PASSWORD.search(self.last_line))

    @property
    def asks_a_question(self) -> bool:
        return bool(_QUESTION.search(self.last_line))

    @property
    def is_at_prompt(self) -> bool:
        return bool(_PROMPT.fullmatch(self.last_line)) and not self.asks_a_question

    @property
    def is_in_pager(self) -> bool:
        """On its first page, less shows only the file's name, in reverse video."""
        is_named = self.ends_in_standout and self.last_line.strip() and not self.is_at_prompt
        return bool(is_named or _PAGER.search(self.last_line))

    def output(self, start: int, end: int, *, keeps_logs: bool) -> tuple[str, list[str]]:
        """That part of the text with each line as it was last drawn, and the log lines apart."""
        parts, apart = [], []
        for at, line in self.logs:
            if keeps_logs and start <= at <= end:
                parts += [self.text[start:at], line]
                start = at
            else:
                apart.append(line.rstrip())
        lines = "".join([*parts, self.text[start:end]]).split("\n")
        return "\n".join(map(_last_drawn, lines)), apart


def _last_drawn(line: str) -> str:
    return line.rstrip("\r").rpartition("\r")[2]
