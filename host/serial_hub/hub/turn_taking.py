"""A writer's turn lasts until its input is complete and the device has answered it.

The lease asks here whether the next writer must wait, and exports ask whose answer a byte is.
Nothing runs when bytes arrive: a turn is brought up to date when someone asks about it.
"""

import time
from collections import deque

import msgspec
from msgspec.structs import replace

from serial_hub.errors import Busy
from serial_hub.hub.recording import Recording
from serial_hub.hub.unfinished_line import Input, UnfinishedLine, line_after
from serial_hub.hub.user import PortUser

# How late an answer may come. It is pymodbus's default time-out.
ANSWER_S = 3.0
# The silence that ends an answer: about twice the 16 ms for which an FTDI adapter holds bytes.
SILENCE_S = 0.03
# A writer that pauses for this long in the middle of its input is taken to have stopped.
PAUSE_S = {"keys": 10.0, "upload": 10.0, "write": 0.5, "request": 0.5}
_ANSWER_SAMPLE_BYTES = 1024
_TURNS_REMEMBERED = 4096


class WriterTurn(msgspec.Struct, eq=False):
    writer: PortUser | None
    """None if it no longer wants the answer."""
    sent: Input
    """The last write, cut to the length of a sample."""
    start: int
    barrier: int
    heard_to: int
    began_at: float
    sent_at: float
    heard_at: float = 0.0
    ends_by: float = float("inf")
    lasts_until: float = 0.0
    """Set for a repeated request, whose turn stays open because it may be answered twice."""
    is_answered: bool = False
    is_attended: bool = True
    """Its call is still writing, or reading the answer."""
    end: int | None = None

    def goes_on_at(self, now: float) -> bool:
        is_recent = now < self.sent_at + SILENCE_S and now < self.began_at + ANSWER_S
        return is_recent and not self.is_answered


class Writing(msgspec.Struct):
    """A write that has begun, and what to go back to if only a part of it leaves."""

    writer: PortUser
    sending: Input
    turn: WriterTurn
    line_before: UnfinishedLine | None
    offset: int


class Turns:
    """A port's recent turns, and the line that its writers have left unfinished."""

    def __init__(self, source: str, recording: Recording) -> None:
        self._source = source
        self._recording = recording
        self._turns: deque[WriterTurn] = deque(maxlen=_TURNS_REMEMBERED)
        self._line: UnfinishedLine | None = None
        self._line_at = 0.0
        self._line_interruption = recording.next_interruption
        self._adapter_echoes = True
        """Assumed until an answer disproves it, as many RS-485 adapters hear their own requests."""

    def is_alone(self, writer: PortUser) -> bool:
        """The usual case: no other writer has a turn or a line, so nothing holds this one up."""
        if self._turns and self._turns[-1].writer is not writer:
            return False
        return self._line is None or self._line.authors == (writer,)

    def refusal(self, writer: PortUser, sending: Input) -> Busy | None:
        """Why `sending` would break into another's incomplete input, if it would."""
        if self.is_alone(writer) or (sending.kind == "keys" and sending.discards_line):
            return None
        turn = self._current_of_another(writer)
        if turn and turn.sent.kind == "upload" and turn.writer:
            return Busy(
                f"{turn.writer.name} is in the middle of a transfer on {self._source}; nothing "
                "was sent, so try again when it ends"
            )
        line = self.unfinished_line()
        if line is None or line.authors == (writer,):
            return None
        author = next(each for each in reversed(line.authors) if each is not writer)
        is_recent = time.monotonic() < self._line_at + PAUSE_S[line.kind]
        if is_recent and author is line.authors[-1] and not author.closed:
            return Busy(
                f"{author.name} is in the middle of typing a line on {self._source}; nothing was "
                "sent, so try again when it ends"
            )
        if sending.discards_line or sending.is_binary or not sending.data:
            return None
        # Text that was not echoed may have been a whole command, so it blocks only a line end. The
        # same goes for an echo of a program that has left, which may come from a loopback plug.
        is_a_line = line.was_echoed and (not author.closed or "keys" in (line.kind, sending.kind))
        if is_a_line or sending.ends_line:
            return Busy(
                f"{author.name} left an unfinished line on {self._source}; nothing was sent, so "
                r"start with Ctrl-U or Ctrl-C to discard it (\x15 or \x03, with encoding escaped)"
            )
        return None

    def awaits_answer(self, writer: PortUser, sending: Input) -> bool:
        """Whether `sending` must wait, because the answer to another's input is still due."""
        if (turn := self._current_of_another(writer)) is None:
            return False
        if sending.kind == "keys":  # A person may interrupt a command, but not garble a frame.
            return turn.sent.is_binary and not sending.discards_line and not turn.is_attended
        return _wants_answer(writer, sending) or _wants_answer(turn.writer, turn.sent)

    def is_continued_by(self, writer: PortUser) -> bool:
        """Whether a write now would be the rest of a request that came in pieces."""
        turn = self._current()
        return bool(turn and turn.writer is writer and turn.goes_on_at(time.monotonic()))

    def unfinished_line(self) -> UnfinishedLine | None:
        line = self._line
        if line is None or self._line_interruption.done():
            return None
        if line.reset_at is not None and b"\n" in self._received_from(line.reset_at):
            return None
        if line.was_echoed:
            return line
        answer = self._received_from(line.offset)
        if line.is_taken(answer):
            return None
        return replace(line, was_echoed=line.is_echoed(answer))

    def set_unfinished_line(self, line: UnfinishedLine | None) -> None:
        self._line, self._line_interruption = line, self._recording.next_interruption

    def line_to_keep(self) -> UnfinishedLine | None:
        """The unfinished line, for the port's next opening. It refers to no connection."""
        if (line := self.unfinished_line()) is None:
            return None
        authors = tuple(PortUser(each.name, "", closed=True) for each in line.authors)
        return replace(line, authors=authors, has_grown=True, reset_at=None)

    def may_restart(self) -> None:
        """A control line moves. If the device then prints a line, it has restarted."""
        if line := self.unfinished_line():
            self._line = replace(line, reset_at=self._recording.end)

    def begin_write(self, writer: PortUser, sending: Input) -> Writing:
        """The caller sets the turn's barrier, and calls `end_write` whatever happens."""
        if refusal := self.refusal(writer, sending):
            raise refusal
        turn, line, end = self._begin(writer, sending), self.unfinished_line(), self._recording.end
        self.set_unfinished_line(line_after(line, writer, sending, end))
        self._line_at = time.monotonic()
        return Writing(writer, sending, turn, line, end)

    def end_write(self, write: Writing, written: int | None) -> None:
        turn, sending = write.turn, write.sending
        self._line_at = turn.sent_at = time.monotonic()
        turn.ends_by = turn.sent_at + (0 if written == 0 else ANSWER_S)
        turn.heard_to, turn.is_answered, turn.is_attended = turn.barrier, False, False
        if self._recording.is_diverted:  # A flash restarts the device.
            self.set_unfinished_line(None)
        elif written != len(sending.data) and not self._line_interruption.done():
            part = replace(sending, data=sending.data[:written])
            line = line_after(write.line_before, write.writer, part, write.offset)
            self.set_unfinished_line(line)

    def attend(self, writer: PortUser, is_attended: bool) -> None:
        """A call begins or ends its own wait for the answer."""
        if not self._turns or (turn := self._turns[-1]).writer is not writer:
            return
        if not is_attended and self._current() and turn.is_answered:
            # The call has what it wanted, and a device that never pauses must not prolong it.
            turn.ends_by = min(turn.ends_by, time.monotonic() + SILENCE_S)
        turn.is_attended = is_attended

    def disown(self, writer: PortUser) -> None:
        """Make the answer to the writer's last request nobody's."""
        if (turn := self._current()) and turn.writer is writer:
            turn.writer = None

    @property
    def is_disowned(self) -> bool:
        return bool((turn := self._current()) and turn.writer is None)

    def end(self) -> None:
        if turn := self._current():
            turn.end = self._recording.end

    def catch_up(self) -> None:
        """Note now what has arrived, so that the silence after an answer counts from now."""
        self._current()

    def of_others(self, writer: PortUser, offset: int) -> list[WriterTurn]:
        """Others' turns that reach past `offset`, oldest first."""
        self._current_of_another(writer)
        found = []
        for turn in reversed(self._turns):
            if turn.end is not None and turn.end <= offset:
                break
            if turn.writer is not writer:
                found.append(turn)
        return found[::-1]

    def _begin(self, writer: PortUser, sending: Input) -> WriterTurn:
        turn, now, end = self._current(), time.monotonic(), self._recording.end
        sample = sending
        if len(sending.data) > _ANSWER_SAMPLE_BYTES:
            sample = replace(sending, data=sending.data[:_ANSWER_SAMPLE_BYTES])
        if turn and turn.writer is writer:
            if not turn.goes_on_at(now):
                turn.began_at = now
                if not turn.is_answered and turn.sent.kind == sending.kind == "request":
                    turn.lasts_until = now + ANSWER_S
            turn.sent, turn.barrier, turn.is_answered, turn.is_attended = sample, end, False, True
            return turn
        new = WriterTurn(writer, sample, end, end, end, now, now)
        # Keys that interrupt a request leave its answer to the one who asked.
        if not (turn and sending.kind == "keys" and turn.sent.kind in ("request", "upload")):
            self.end()
            self._turns.append(new)
        return new

    def _current(self) -> WriterTurn | None:
        if not self._turns or (turn := self._turns[-1]).end is not None:
            return None
        now = time.monotonic()
        if not turn.is_attended and now >= self._ends_at(turn):
            turn.end = turn.heard_to
            return None
        if self._recording.end > turn.heard_to:
            turn.heard_to, turn.heard_at = self._recording.end, now
            turn.is_answered = turn.is_answered or self._is_answered(turn)
        return turn

    def _current_of_another(self, writer: PortUser) -> WriterTurn | None:
        """A lone writer, which is the usual case, need not have its own brought up to date."""
        return self._current() if self._turns and self._turns[-1].writer is not writer else None

    def _ends_at(self, turn: WriterTurn) -> float:
        if turn.sent.kind == "upload" and turn.writer:
            return 0.0 if turn.writer.closed else turn.sent_at + PAUSE_S["upload"]
        ends_at = min(turn.heard_at + SILENCE_S, turn.ends_by) if turn.is_answered else turn.ends_by
        return max(ends_at, turn.lasts_until)

    def _is_answered(self, turn: WriterTurn) -> bool:
        """Whether the device has sent an answer, and not just an echo."""
        request, heard = turn.sent.data, self._received_from(turn.barrier)
        if len(heard) == _ANSWER_SAMPLE_BYTES:
            return True
        if not turn.sent.is_binary:
            return not request.strip().startswith(heard.strip())

        from serial_hub.framing.modbus import is_partly_answered  # It would slow the hub's start.

        if request.startswith(heard):  # Modbus confirms a write by repeating it.
            is_whole = heard == request or not is_partly_answered(request, heard)
            return bool(heard) and is_whole and not self._adapter_echoes
        self._adapter_echoes = heard.startswith(request)
        return not is_partly_answered(request, heard)

    def _received_from(self, offset: int) -> bytes:
        start = max(offset, self._recording.timeline.start)
        return self._recording.timeline.bytes_between(start, start + _ANSWER_SAMPLE_BYTES)


def _wants_answer(writer: PortUser | None, sent: Input) -> bool:
    """A binary request does even after its sender has left, as the answer occupies the bus."""
    is_unheard = writer is not None and writer.has_left and not sent.is_binary
    return sent.kind in ("request", "upload") and not is_unheard
