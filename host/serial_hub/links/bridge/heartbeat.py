"""Keep a session alive, and learn the bridge's health and clock from the answers."""

import asyncio
from collections.abc import Callable
from typing import Any

from serial_hub.bridge.codec import Message, Op
from serial_hub.bridge.session import Session

HEARTBEAT_S = 1.5


class Heartbeat:
    """It stops with its session."""

    def __init__(
        self, session: Session, health: dict[str, Any], on_beat: Callable[[], None]
    ) -> None:
        """It asks at once, and keeps `health` up to date."""
        self._session, self._health, self._on_beat = session, health, on_beat
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._beat()

    def ride_along(self) -> None:
        """Call this as another request leaves. The next beat is put off, or sent along with it,
        because with many bridges each separate message costs the hub much CPU.
        """
        if self._loop.time() - self._asked_at >= HEARTBEAT_S:
            self._beat()
        else:
            self._restart_timer()

    def _restart_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(HEARTBEAT_S, self._beat)

    def _beat(self) -> None:
        session = self._session
        self._asked_at = asked_at = self._loop.time()
        if session.lost.done():
            return
        self._on_beat()
        session.send({"op": Op.LOG_STATS, "uart": session.endpoint.uart}, self._on_stats)
        session.send({"op": Op.STATUS}, lambda status: self._on_status(status, asked_at))
        self._restart_timer()

    def _on_stats(self, stats: Message | None) -> None:
        if stats:
            self._health.update(buffer_used=stats["unconfirmed"], buffer_size=stats["ring_size"])

    def _on_status(self, status: Message | None, asked_at: float) -> None:
        if status:
            session = self._session
            session.clock.sample(asked_at, self._loop.time(), status["now"])
            self._health.update(
                name=session.pairing.name,
                firmware=session.hello["firmware"],
                round_trip_ms=round(session.clock.round_trip_s * 1000, 2),
                signal_dbm=-status["signal"] if "signal" in status else None,
            )
