"""A broker connection or a listener, which all of a process's streams to that place share."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from typing import ClassVar, Self, cast

from serial_hub.bridge import backoff
from serial_hub.bridge.endpoint import Endpoint

_FIRST_RETRY_S, _LAST_RETRY_S = 0.1, 2.0
# It outlasts its last stream by at least this, because a reconnect or the next call needs it.
_LINGER_S = 30.0


class MeetingPlace(ABC):
    """One task connects and retries for all who wait, so many bridges make only one attempt."""

    _running: ClassVar[dict[tuple[asyncio.AbstractEventLoop, str], "MeetingPlace"]] = {}

    def __init__(self, place: Endpoint) -> None:
        self.place = place
        self._loop = asyncio.get_running_loop()
        self._lost = asyncio.Event()
        self._is_up = False
        self._waiting: list[asyncio.Future[Exception | None]] = []
        self._wanted_at = 0.0
        self._task = asyncio.create_task(self._keep())
        self._task.add_done_callback(lambda _: self._leave())

    @classmethod
    async def at(cls, place: Endpoint) -> Self:
        """The shared instance for `place`, once it is up. Raises if the next attempt fails."""
        key = asyncio.get_running_loop(), place.server
        if key not in cls._running:
            cls._running[key] = cls(place)
        meeting = cls._running[key]
        meeting._wanted_at = key[0].time()
        if meeting._is_up and meeting._is_outdated():
            meeting._lost.set()
        while not meeting._is_up or meeting._lost.is_set():
            meeting._waiting.append(outcome := key[0].create_future())
            if error := await outcome:
                raise error.with_traceback(None)
        return cast(Self, meeting)

    @abstractmethod
    def _connected(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Connect or listen for as long as the block lasts, and set `_lost` if that fails."""

    @abstractmethod
    def _is_in_use(self) -> bool: ...

    def _is_outdated(self) -> bool:
        """Whether it must connect anew before it is used again."""
        return False

    async def _keep(self) -> None:
        pauses = backoff.pauses(_FIRST_RETRY_S, _LAST_RETRY_S)
        while any(not each.done() for each in self._waiting):
            self._lost.clear()
            try:
                async with self._connected():
                    self._is_up = True
                    self._tell(None)
                    pauses = backoff.pauses(_FIRST_RETRY_S, _LAST_RETRY_S)
                    await self._until_lost_or_idle()
            except Exception as error:
                self._tell(error)
            self._is_up = False
            await asyncio.sleep(next(pauses))
        self._leave()

    async def _until_lost_or_idle(self) -> None:
        while not self._lost.is_set():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LINGER_S):
                    await self._lost.wait()
            if self._is_in_use():
                self._wanted_at = self._loop.time()
            elif self._loop.time() - self._wanted_at > _LINGER_S:
                self._lost.set()

    def _tell(self, error: Exception | None) -> None:
        waiting, self._waiting = self._waiting, []
        for outcome in waiting:
            if not outcome.done():
                outcome.set_result(error)

    def _leave(self) -> None:
        if self._running.get(key := (self._loop, self.place.server)) is self:
            del self._running[key]
