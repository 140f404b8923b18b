"""Replies to AT commands, each up to its final result code, and unsolicited lines apart."""

from collections import deque
from collections.abc import Iterator, Sequence

from serial_hub.framing import at_syntax
from serial_hub.framing.at_syntax import COMMAND, NUMERIC_CODES
from serial_hub.framing.base import SILENCE_MS, Frame, Framer, Options
from serial_hub.framing.delimited import end_line

_MESSAGE_ENDS = b"\x1a\x1b"  # Ctrl-Z and Esc, after a prompt.
_MAX_QUEUED = 64
_UNENDED = "no final result code"


class At(Framer):
    takes = ("newline", "final_codes")
    one_reply = True
    strips_echo = True

    def __init__(self, options: Options, offset: int = 0) -> None:
        super().__init__(options, offset)
        self._command: bytes | None = None
        """What the lines that arrive now answer: a command, or the data sent after a prompt."""
        self._queued: deque[bytes] = deque(maxlen=_MAX_QUEUED)
        """Commands that were sent while the modem was still busy with that one."""
        self._unanswered: list[bytes] = []
        self._late_command: bytes | None = None
        """Set while the lines show that they answer one of the unanswered commands."""
        self._scanned = 0
        self._lines: list[bytes] = []
        self._notices: list[Frame] = []

    @property
    def silence_ms(self) -> int:
        return self.options.silence_ms or SILENCE_MS

    @classmethod
    def is_request(cls, data: bytes) -> bool:
        return bool(COMMAND.match(data)) and data.endswith((b"\r", b"\n"))

    def encode(self, payload: bytes) -> bytes:
        ends_message = payload.rstrip(_MESSAGE_ENDS) != payload
        return payload if ends_message else end_line(payload, self.options.newline or b"\r")

    def mismatch(self, request: bytes, frame: Frame) -> str | None:
        command = frame.details.get("command", "")
        is_own = command in map(_shown, [request, *request.splitlines()])
        return None if is_own or not COMMAND.match(command.encode()) else f"it answers {command}"

    def expect_late_replies(self, requests: Sequence[bytes]) -> None:
        self._unanswered = list(requests)

    def heard_request(self, data: bytes) -> list[Frame]:
        # An echo ends in a bare CR, which was still waiting for a possible LF.
        frames = list(self._cut(quiet=True)) if self.pending.endswith(b"\r") else []
        last = self._queued[-1] if self._queued else self._command
        if COMMAND.match(data) or (last and self.is_request(last)):
            if self._command is not None and not self.echoed and data.strip():
                self._queued.clear()
                frames += self._finish(self._scanned, error=_UNENDED)
            self._queued.extend(line for line in data.splitlines(keepends=True) if line.strip())
            if self._command is None and self._queued:
                self._command = self._queued.popleft()
        elif self._queued:
            self._queued[-1] = (self._queued[-1] + data)[: self.options.max_frame_bytes]
        else:
            self._command = ((self._command or b"") + data)[: self.options.max_frame_bytes]
        return frames

    def _cut(self, *, quiet: bool) -> Iterator[Frame]:
        limit = self.options.max_frame_bytes
        while self._scanned < len(self.pending):
            start = self._scanned
            line = at_syntax.next_line(self.pending, start, self._command or b"", quiet=quiet)
            if (echo_size := self._data_echo_size(quiet)) is None:
                line = None
            elif echo_size:
                self.echoed = True
                self._scanned += echo_size
                continue
            elif prompt := self._prompt(quiet):
                self._lines.append(prompt.strip())
                yield from self._finish(start + len(prompt), result=prompt.strip())
                continue
            if line and line[1] <= limit:
                self._scanned = line[1]
                yield from self._read(line[0], start)
            elif len(self.pending) >= limit:
                self._restart()
                yield self._take_overlong()
            else:
                return

    def _data_echo_size(self, quiet: bool) -> int | None:
        """The echo of data, such as an SMS, is not read as lines. None if it may be on its way."""
        if self.echoed or self._scanned or not self._command or COMMAND.match(self._command):
            return 0
        data = self._command.rstrip(_MESSAGE_ENDS)
        if self.pending.startswith(data):
            return len(data) if len(data) > 1 or data != self._command else 0  # Not one key.
        return None if data.startswith(self.pending) and not quiet else 0

    def _prompt(self, quiet: bool) -> bytes | None:
        """No line ending follows a prompt."""
        if self._command is None:
            return None
        rest = bytes(self.pending[self._scanned : self._scanned + 256])
        if rest == b"> " or (quiet and rest.strip(b" ") in (b">", b"@", *self.options.final_codes)):
            return rest
        return b"> " if rest.startswith(b"> ") and not self._lines else None

    def _read(self, line: bytes, start: int) -> Iterator[Frame]:
        meaning = line
        if self.pending[self._scanned - 1 : self._scanned] == b"\r":
            meaning = NUMERIC_CODES.get(line, line)
        command = self._late_command or self._command
        if not line.strip(_MESSAGE_ENDS):
            if command is None:
                yield from self._finish(self._scanned)
        elif at_syntax.is_final(meaning, command) or self._is_users_code(line):
            self._lines.append(line)
            yield from self._finish(self._scanned, result=meaning)
        elif self._is_echo(line.strip()):
            yield from self._read_echo(line.strip(), start)
        elif late := self._unanswered_named(line):
            self._late_command = late
            self._lines.append(line)
        elif command is None or at_syntax.is_notice(meaning, command):
            end, ts = self.offset + self._scanned, self._arrivals[-1].ts
            self._notices.append(Frame(self.offset + start, end, ts, line, unsolicited=True))
            if not self._lines:
                yield from self._take_frames(self._scanned)
        else:
            self._lines.append(line)

    def _is_users_code(self, line: bytes) -> bool:
        return self._command is not None and any(
            line.startswith(code[:-1]) if code.endswith(b"*") else line == code
            for code in self.options.final_codes
        )

    def _is_echo(self, line: bytes) -> bool:
        if self._command is None:
            return bool(COMMAND.match(line))  # Of a command that someone else sent.
        awaited = [*self._unanswered, *self._queued, *([] if self.echoed else [self._command])]
        return line in map(bytes.strip, awaited)

    def _read_echo(self, line: bytes, start: int) -> Iterator[Frame]:
        """A modem echoes a command when it gets to it, so what came before answers another."""
        if self._lines:
            size = self._scanned - start
            yield from self._take_frames(start, error=_UNENDED)
            self._scanned = size
        queued = [each.strip() for each in self._queued]
        is_current = self._command is None or line == self._command.strip()
        self._late_command = None
        if line in queued and (self.echoed or not is_current):
            for _ in range(queued.index(line) + 1):
                self._queued.popleft()
        elif not is_current:
            self._late_command = line
            return
        self._command, self.echoed = line + b"\r", True

    def _unanswered_named(self, line: bytes) -> bytes | None:
        if self._lines or at_syntax.is_named_after(line, self._command or b""):
            return None
        return next((c for c in self._unanswered if at_syntax.is_named_after(line, c)), None)

    def _finish(self, size: int, result: bytes = b"", error: str | None = None) -> list[Frame]:
        frames = self._take_frames(size, result, error)
        if result and self._unanswered:
            # This may have been a late reply, so the command goes on waiting for its own.
            del self._unanswered[0]
            self._late_command = None
        else:
            self._restart()
        return frames

    def _take_frames(self, size: int, result: bytes = b"", error: str | None = None) -> list[Frame]:
        frames, lines = self._notices, self._lines
        self._lines, self._notices, self._scanned = [], [], 0
        if frames and self.mid_frame and frames[0].offset == self.offset:
            frames[0].error = "its start may be missing"
        if not lines:
            if size:
                self._skip(size)
            return frames
        reply = self._take_unmarked(size, b"\n".join(lines), None)
        if error:
            reply.error, reply.stray = error, True
        else:
            reply.details["result"] = result.decode("ascii", "replace")
        if command := self._late_command or self._command:
            reply.details["command"] = _shown(command)
        reply.notices, reply.after_echo = frames, self.echoed
        return [reply]

    def _abandon(self, error: str) -> list[Frame]:
        self._queued.clear()
        self._restart()
        return super()._abandon(error)

    def _restart(self) -> None:
        self._command = self._queued.popleft() if self._queued else None
        self._late_command, self.echoed, self._scanned = None, False, 0
        self._lines, self._notices = [], []


def _shown(command: bytes) -> str:
    return command.strip()[:128].decode("ascii", "replace")
