"""Decide which of the frames that follow a request answer it. The caller owns the clock.

A frame that cannot be the answer is marked `unmatched`: the echo, or a reply to another request.
One that only may be is held back, to see whether a better one follows within `GRACE_MS`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from serial_hub.framing.base import Frame, Framer
from serial_hub.framing.past_write import PastWrite

GRACE_MS = 500
# A modem's search for networks may take three minutes.
_LATEST_REPLY_MS = 200_000
_ECHO = "it is the echo of the request"
_BEFORE_ECHO = "it came before the echo of the request"
_MAYBE_ECHO = "it equals the request, so it may be only its echo"
_LATE = "it answers an earlier request"


@dataclass(frozen=True)
class _Doubt:
    """Why a frame is held back."""

    if_replaced: str
    """Its `unmatched`, if a better frame follows."""
    if_kept: str | None = None
    """Its `doubt`, if none does."""


class Exchange:
    def __init__(
        self,
        framer: Framer,
        request: bytes,
        past: Sequence[PastWrite] = (),
        echo: bool | None = None,
    ) -> None:
        """`past` is newest first. Unless `echo` says whether the line echoes, `past` may show."""
        self.request = request
        self.unanswered: list[bytes] = []
        """The requests just before, oldest first, whose replies may yet come."""
        self.waiting: list[Frame] = []
        """The frame that is held back, and those behind it."""
        self._framer = framer
        self.echoes = echo
        """Whether the line echoes, if that is known."""
        self._doubt = _Doubt("")
        self._saw_echo = self._answered = False
        self._copy = b"" if framer.strips_echo else self._content_of(request)
        self._recall(past)
        framer.expect_late_replies(self.unanswered)

    def sort(self, frames: Iterable[Frame]) -> list[Frame]:
        """Mark the frames, and return those that need not wait, in order."""
        ready: list[Frame] = []
        for frame in frames:
            is_candidate, doubt = False, None
            if not (frame.stray or frame.unsolicited):
                verdict = self._judge(frame)
                if isinstance(verdict, str):
                    frame.unmatched = verdict
                else:
                    is_candidate, doubt = True, verdict
            if self.waiting and is_candidate and frame.error and not self._is_held_echo():
                frame.unmatched, is_candidate = "it is damaged", False
            if self.waiting and (is_candidate or frame.unmatched == _ECHO):
                is_after_echo = frame.after_echo and not self.waiting[0].after_echo
                ready += self._reject(_BEFORE_ECHO if is_after_echo else self._doubt.if_replaced)
            if doubt and is_candidate:
                self._doubt, self.waiting = doubt, [frame]
            else:
                (self.waiting or ready).append(frame)
                self._answered |= is_candidate
        if self.waiting and self._framer.echoed and not self.waiting[0].after_echo:
            ready += self._reject(_BEFORE_ECHO)
        return ready

    def settle(self) -> list[Frame]:
        """Nothing better has come, so the frame that was held back is the reply."""
        frames, self.waiting = self.waiting, []
        if frames:
            self._answered = True
            if self._doubt.if_kept:
                frames[0].details["doubt"] = self._doubt.if_kept
        return frames

    def _reject(self, reason: str) -> list[Frame]:
        frames, self.waiting = self.waiting, []
        frames[0].unmatched = reason
        return frames

    def _is_held_echo(self) -> bool:
        return self._doubt.if_replaced == _ECHO

    def _judge(self, frame: Frame) -> str | _Doubt | None:
        """Why the frame is not the reply, or why it may not be; None if it is."""
        framer = self._framer
        if frame.error and framer.one_reply:
            return framer.mismatch(self.request, frame) or _Doubt("it is damaged")
        mismatch = framer.mismatch(self.request, frame)
        if frame.data == self._copy and not (self._saw_echo or self._answered):
            self._saw_echo = True
            if self.echoes or mismatch:
                return _ECHO
            if self.echoes is None:
                return _Doubt(_ECHO, _MAYBE_ECHO)
        self._saw_echo |= frame.after_echo
        if not framer.one_reply or (self._answered and not mismatch):
            return None
        late = next((r for r in self.unanswered if not framer.mismatch(r, frame)), None)
        if framer.strips_echo and self.unanswered:
            late = self.unanswered[0]  # A bare result code could end any command.
        if late is not None:
            self.unanswered.remove(late)
        return mismatch or self._judge_order(late)

    def _judge_order(self, late: bytes | None) -> str | _Doubt | None:
        """For a frame whose content fits the request, and perhaps the `late` one too."""
        framer = self._framer
        awaits_echo = not self._saw_echo and framer.is_request(self.request)
        if awaits_echo and self.echoes and late is not None:
            return _BEFORE_ECHO
        if late is not None and late != self.request:
            is_proven = framer.strips_echo and self._saw_echo
            return _Doubt(_LATE, None if is_proven else "it may answer an earlier request")
        if awaits_echo and (self.echoes or (self.echoes is None and framer.strips_echo)):
            return _Doubt(_BEFORE_ECHO)
        return None

    def _recall(self, past: Sequence[PastWrite]) -> None:
        may_be_pending = self._framer.one_reply
        for write in past:
            if not may_be_pending and self.echoes is not None:
                return
            if not self._framer.is_request(write.request) and self._framer.one_reply:
                may_be_pending &= not write.received
                continue
            echoed, answered = self._replay(write)
            if self.echoes is None:
                self.echoes = echoed
            may_be_pending &= not answered and write.age_ms < _LATEST_REPLY_MS
            if may_be_pending and self._framer.expects_reply(write.request):
                self.unanswered.insert(0, write.request)

    def _replay(self, write: PastWrite) -> tuple[bool | None, bool]:
        """Whether that write shows the line to echo, and whether it had its reply."""
        framer = self._fresh_framer()
        exchange = Exchange(framer, write.request)
        framer.heard_request(write.request)
        frames = exchange.sort([*framer.feed(write.received, 0), *framer.silence()])
        lone_copy = bool(exchange.waiting) and exchange._is_held_echo()
        frames += exchange.settle()
        if framer.strips_echo:
            echoed = write.request.strip() in write.received
        else:
            echoed = any(frame.unmatched == _ECHO for frame in frames)
        is_clean = exchange._answered and not (lone_copy or any(frame.error for frame in frames))
        return (echoed if echoed or is_clean else None), exchange._answered

    def _content_of(self, request: bytes) -> bytes | None:
        framer = self._fresh_framer()
        frames = [*framer.feed(request, 0), *framer.silence()]
        return frames[0].data if frames else None

    def _fresh_framer(self) -> Framer:
        return type(self._framer)(self._framer.options)
