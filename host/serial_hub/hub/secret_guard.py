"""Check each write for a secret, and hide the secret and its echo from the log and readers."""

import asyncio
import itertools
import time

import msgspec

from serial_hub.hub.recording import Recording
from serial_hub.hub.secrets.echoes import DISTINCT_BYTES, Secret
from serial_hub.hub.secrets.pending import PendingEcho, PendingEchoes
from serial_hub.hub.secrets.prompts import LOOK_BACK_BYTES, PAUSE_MS, Prompts, unanswered
from serial_hub.hub.secrets.redactor import ECHO_WINDOW_S
from serial_hub.hub.user import PortUser
from serial_hub.logs.records import Received, Sent
from serial_hub.logs.replay import record_of
from serial_hub.logs.view import LogView

# By then an echo has come from the bridge, or the link is known to be down.
_SETTLE_S = 15.0
_LOGGED_LOOK_BACK_BYTES = 1024
_NOTICE = "the device asked for a password, so this line is hidden from the log and from others"


class Write(msgspec.Struct):
    data: bytes
    writer: PortUser
    is_marked: bool
    """The writer said that it is secret."""
    starred: bytes | None = None
    answer: slice | None = None
    """The part that answers a prompt."""
    secret: Secret | None = None
    begins_unmarked_secret: bool = False
    pending: PendingEcho | None = None
    barrier: int | None = None
    started_at: float = 0.0

    @property
    def is_hidden(self) -> bool:
        return self.starred is not None


class SecretGuard:
    """The port calls `prepare`, `log` and `finish` for one write at a time."""

    def __init__(self, recording: Recording, prompts: Prompts, pending: PendingEchoes | None):
        """`pending` is for a link whose far end captures while no hub is there."""
        self._recording = recording
        self._prompts = prompts
        self._pending = pending
        self._answer: Secret | None = None
        self._forgetting: asyncio.Task[None] | None = None

    async def prepare(self, write: Write, limit_s: float) -> None:
        recording, prompts, data, writer = self._recording, self._prompts, write.data, write.writer
        if not recording.is_diverted:
            output = await recording.output_since(prompts.since, LOOK_BACK_BYTES)
            pauses = recording.timeline.pauses(recording.end - len(output), PAUSE_MS)
            write.answer = prompts.secret_part(data, output, pauses)
        if write.is_marked and (hidden := data.rstrip(b"\r\n")):
            write.starred = b"*" * len(hidden) + data[len(hidden) :]
            secret = Secret(writer)
            # A single key is not sought everywhere, since its letter occurs in any output.
            secret.seek_anywhere(hidden, DISTINCT_BYTES if write.answer else 2)
            is_entered = len(hidden) < len(data)
        elif write.answer and (hidden := data[write.answer]):
            stars, rest = b"*" * len(hidden), data[write.answer.stop :]
            # A new password is often sent twice in one write.
            lines = rest.splitlines(keepends=True)
            rest = b"".join(stars + e[len(hidden) :] if e.rstrip() == hidden else e for e in lines)
            write.starred = data[: write.answer.start] + stars + rest
            if prompts.answer is None or not self._answer or self._answer.sender is not writer:
                self._answer, write.begins_unmarked_secret = Secret(writer), True
            secret, is_entered = self._answer, bool(rest)
            # Stars in place of a short password, such as the root of root@host, would reveal it.
            secret.seek_anywhere((prompts.answer or b"") + hidden, DISTINCT_BYTES)
        elif write.answer and prompts.answer and self._answer:  # Only Enter was left to send.
            secret, hidden, is_entered = self._answer, b"", True
        else:
            return
        if self._pending:
            write.pending = PendingEcho.lasting(recording.end, limit_s + ECHO_WINDOW_S)
            await self._pending.add(write.pending)
        secret.add_keys(hidden, recording.end, is_entered=is_entered)
        recording.redactor.expect(secret)
        write.secret = secret

    def log(self, write: Write, barrier: int, ts: int) -> None:
        """Call this just as the write's first byte leaves."""
        name, shown = write.writer.name, write.starred or write.data
        write.barrier, write.started_at = barrier, time.monotonic()
        self._prompts.note_write(write.data if write.answer else shown, write.answer, barrier)
        self._recording.sent(Sent(barrier, shown, ts, name, write.is_hidden), write.writer)
        if write.begins_unmarked_secret:
            self._recording.event("secret", _NOTICE, ts, name)

    async def finish(self, write: Write, *, is_certain: bool) -> None:
        """`is_certain` says that no more of it can leave."""
        if write.secret:
            self._recording.redactor.sent(write.secret)
        if self._pending and write.pending:
            if is_certain:
                exact = []
                if write.barrier is not None:
                    elapsed_s = time.monotonic() - write.started_at
                    exact = [PendingEcho.lasting(write.barrier, ECHO_WINDOW_S, elapsed_s)]
                await self._pending.replace([write.pending], exact)
            self.forget_later()

    async def close(self) -> None:
        if self._forgetting:
            self._forgetting.cancel()
        # A link can be dead for a while before that is noticed.
        has_all = self._recording.is_caught_up and not self._recording.redactor.lacks_an_echo
        if self._pending and self._pending.echoes and has_all:
            await self._forget(self._pending, list(self._pending.echoes))

    def forget_later(self) -> None:
        """Drop the pending echoes once the log has all that could hold them."""
        if self._pending and self._pending.echoes:
            if self._forgetting:
                self._forgetting.cancel()
            self._forgetting = asyncio.create_task(self._forget_when_logged(self._pending))

    async def _forget_when_logged(self, pending: PendingEchoes) -> None:
        echoes, was_caught_up = list(pending.echoes), False
        await asyncio.sleep(max((echo.seconds for echo in echoes), default=0))
        while not (was_caught_up and self._recording.is_caught_up):
            was_caught_up = self._recording.is_caught_up
            await asyncio.sleep(_SETTLE_S)
        await self._forget(pending, echoes)

    async def _forget(self, pending: PendingEchoes, echoes: list[PendingEcho]) -> None:
        await self._recording.log.sync()
        if not self._recording.log.error:
            await pending.replace(echoes, [])


def last_output(view: LogView, end: int) -> bytes:
    """The end of a log, where a prompt may wait from before the port was opened. Blocks."""
    start = max(end - _LOGGED_LOOK_BACK_BYTES, 0)
    newest = itertools.takewhile(lambda entry: entry.end > start, view.walk(descending=True))
    records = [record_of(entry) for entry in newest if entry.dir == "rx"]
    return unanswered(b"".join(each.data for each in records[::-1] if isinstance(each, Received)))
