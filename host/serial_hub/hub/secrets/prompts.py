"""Decide which bytes of a write answer a prompt for a password. No I/O."""

import itertools
import re
from collections.abc import Iterable

from serial_hub.hub.secrets.echoes import LOG_LINE, MAX_SECRET_BYTES, edited, has_log_line
from serial_hub.text.lines import ANSI_BYTES
from serial_hub.text.patterns import Pattern

LOOK_BACK_BYTES = 16 * 1024
_MAX_PROMPT_BYTES = 256
_MAX_PAUSES = 32
# A device that falls silent for this long after "Password: " is asking, and not printing a setting.
PAUSE_MS = 100

_WORDS = (
    r"pass(?:word|wd|code|wort| ?phrase)|kennwort|(?:mot|phrase) de passe|phrase secrète|"
    r"contraseña|senha|palavra-passe|wachtwoord|lösenord|adgangskode|passord|salasana|hasło|heslo|"
    r"jelszó|parol[aă]|şifre|пароль|κωδικός|mật khẩu|kata sandi|(?-i:PIN|PUK)\d?|pin[ -]?code"
)
_UNSPACED_WORDS = "密码|密碼|口令|パスワード|パスフレーズ|暗証番号|암호|비밀번호"
_COLONS = r":\uff1a"
_DEFAULT = re.compile(
    rf"(?:(?<![a-z])(?:{_WORDS})(?![a-z])|{_UNSPACED_WORDS})"
    # "Password for 'https://host': " is a prompt. "/etc/passwd> " and "Password changed:" are not.
    rf"(?!\s+(?:changed|updated|accepted|expired)\b)"
    rf"(?:(?:[^{_COLONS}]|:(?=\S)){{0,120}}[{_COLONS}?]|(?<!/passwd)\s?>)$"
    r"|\b(?:enter|type) (?:\w+ ){0,2}(?:password|passphrase|(?-i:PIN))$",
    re.IGNORECASE,
)
# Checked first, because the search is slow and every write pays for it.
_DEFAULT_ENDINGS = (":", "\uff1a", "?", ">", "password", "passphrase", "pin")
# As in "usage: login <user> <password>".
_PLACEHOLDER = re.compile(r"<[^<>]*>$")
# Enter, Ctrl-C or Ctrl-D.
_LINE_END = re.compile(rb"[\r\n\x03\x04]")
_OTHER_PROMPT = re.compile(rb"\n[^\n]*[#$%>:] ?\Z")


class Prompts:
    """Follows a port's writes. The line that is begun after a prompt is secret to its end."""

    def __init__(self, pattern: str | None, charset: str) -> None:
        self.since = 0
        """What the device printed before this offset has been answered."""
        self.answer: bytes | None = None
        """The keys of a secret line that is not finished yet."""
        self._pattern = Pattern(pattern) if pattern else None
        self._charset = charset
        self._typed = b""
        """The end of the last ordinary line, finished or not."""
        self._last_key = b""

    def secret_part(self, data: bytes, output: bytes, pauses: Iterable[int]) -> slice | None:
        """Where `data` is secret. `output` is what the device printed from `since` on, and
        `pauses` are the indexes in it at which the device fell silent, latest first.
        """
        if self.answer is not None and (
            len(self.answer) > MAX_SECRET_BYTES or _OTHER_PROMPT.search(_plain(output))
        ):
            self.answer = None  # The device went on without Enter, as after a PIN's last digit.
        if self.answer is None and not self._is_asking(output, pauses):
            return None
        start = self._rest_of_enter(data)
        end = _LINE_END.search(data, start)
        return slice(start, min(end.start() if end else len(data), MAX_SECRET_BYTES))

    def note_write(self, data: bytes, secret: slice | None, barrier: int) -> None:
        keys = data[self._rest_of_enter(data) :]
        ends_line = _LINE_END.search(keys)
        if keys and secret:
            self.answer = None if ends_line else (self.answer or b"") + keys
            self._typed = b""
        elif keys:
            begun = b"" if self._typed.endswith((b"\r", b"\n")) else self._typed
            self._typed = (begun + keys[-_MAX_PROMPT_BYTES:])[-_MAX_PROMPT_BYTES:]
        if ends_line or (keys and secret):
            self.since = barrier
        self._last_key = data[-1:]

    def _rest_of_enter(self, data: bytes) -> int:
        """Enter may be CR LF or CR NUL, and its second byte may come in the next write."""
        return int(self._last_key == b"\r" and data.startswith((b"\n", b"\0")))

    def _is_asking(self, output: bytes, pauses: Iterable[int]) -> bool:
        last_line = output[-2 * _MAX_PROMPT_BYTES :].rpartition(b"\n")[2]
        if (last_shown := ANSI_BYTES.sub(b"", last_line)).strip():
            if self._ends_in_prompt(last_shown):
                return True
            if not has_log_line(last_line):
                return False  # Another prompt, or none.
        plain = _plain(output)
        if self._ends_in_prompt(plain):
            return True
        return not plain.rpartition(b"\n")[2].strip() and any(
            self._ends_in_prompt(_plain(output[max(at - _MAX_PROMPT_BYTES, 0) : at]))
            for at in itertools.islice(pauses, _MAX_PAUSES)
            if output[at - 1 : at] != b"\n"
        )

    def _ends_in_prompt(self, plain: bytes) -> bool:
        raw = plain.rstrip(b" \t\r\n\0\a")[-_MAX_PROMPT_BYTES:].rpartition(b"\n")[2]
        line = raw.decode(self._charset, "replace").rstrip()
        if self._pattern:
            span = self._pattern.find(line) or self._pattern.find(f"{line} ")
        elif not line.lower().endswith(_DEFAULT_ENDINGS) or _PLACEHOLDER.search(line):
            return False
        else:
            span = found.span() if (found := _DEFAULT.search(line)) else None
        return bool(line and span and not self._is_echo(line, line[slice(*span)].strip()))

    def _is_echo(self, line: str, matched: str) -> bool:
        """Someone who types `grep password:` is not being asked for one."""
        typed = edited(self._typed).decode(self._charset, "replace").strip()
        is_finished = self._typed.endswith((b"\r", b"\n"))
        return bool(typed) and matched in typed and (not is_finished or line.endswith(typed))


def unanswered(logged: bytes) -> bytes:
    """The end of a log, unless it is a line end: that is the echo of someone's Enter."""
    return b"" if _plain(logged).endswith(b"\n") else logged


def _plain(output: bytes) -> bytes:
    return LOG_LINE.sub(b"", ANSI_BYTES.sub(b"", output))
