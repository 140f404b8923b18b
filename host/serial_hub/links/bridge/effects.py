"""Carry effects to a bridge across reconnects: never twice, and never past a replug."""

import asyncio
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

from serial_hub.bridge.codec import Err, Message
from serial_hub.bridge.session import PartHandler, Session

# How long a caller who gave up waits to hear what became of an effect.
WITHDRAW_LIMIT_S = 2.0


@dataclass(eq=False)
class Effect:
    request: Message
    deadline: float
    on_part: PartHandler = lambda part: None
    for_any_device: bool = False
    """It restores the port's own settings or levels, so a replug does not stop it."""
    outcome: asyncio.Future[Message | None] = field(default_factory=asyncio.Future)
    """The reply that says whether it happened, or None if that can never be known."""
    verdict: asyncio.Future[Message | None] = field(default_factory=asyncio.Future)
    """A TRANSACT's final reply, or None if the link was lost during its watch."""
    n: int | None = None
    """Given when it is first sent."""
    sent_on: tuple[Session, int] | None = None
    withdrawn: bool = False
    replugged: bool = False
    """It was withdrawn because the device was unplugged."""

    def cancel_request(self) -> None:
        if self.sent_on:
            session, request_id = self.sent_on
            session.cancel(request_id)


class Effects:
    def __init__(self, events_known: Callable[[], int]) -> None:
        self._events_known = events_known
        self._numbers = itertools.count(1)
        self._unanswered: list[Effect] = []
        self._session: Session | None = None
        self._last_write = -1
        """The `n` of the latest write that succeeded on the present device."""

    def attach(self, session: Session) -> None:
        """Carry on over a new connection, repeating what has no answer yet."""
        self._session = session
        self._send_more()

    def abandon(self, cause: str) -> None:
        """End them all, as when the bridge has lost its memory of which it has carried out."""
        self._session = None
        for effect in list(self._unanswered):
            self._settle(effect, None if effect.n else _unsent(cause))

    def on_unplug(self) -> None:
        """Withdraw all queued effects. Those already sent still get the bridge's answer."""
        self._last_write = -1
        for effect in self._unanswered[::-1]:
            if not effect.for_any_device:
                effect.replugged = True
                self._stop(effect)

    def submit(self, effects: list[Effect]) -> None:
        self._unanswered += effects
        self._send_more()

    async def run(self, effects: list[Effect]) -> None:
        """Wait for every outcome, or the first failure. If cancelled, stop what can be stopped."""
        self.submit(effects)
        try:
            for effect in effects:
                outcome = await asyncio.shield(effect.outcome)
                if outcome is None or "err" in outcome:
                    break
        finally:
            if unfinished := [effect for effect in effects if not effect.outcome.done()]:
                await self._withdraw(unfinished)

    async def _withdraw(self, effects: list[Effect]) -> None:
        for effect in reversed(effects):
            self._stop(effect)
        if self._session and not self._session.lost.done():
            await asyncio.wait([effect.outcome for effect in effects], timeout=WITHDRAW_LIMIT_S)

    def _stop(self, effect: Effect) -> None:
        effect.withdrawn = True
        if effect.n is None:
            self._settle(effect, _unsent("it was not sent"))
        else:
            effect.cancel_request()

    def _send_more(self) -> None:
        session = self._session
        if session is None or session.lost.done():
            return
        for effect in self._unanswered[: session.hello["queue"]]:
            if effect.sent_on is None or effect.sent_on[0] is not session:
                self._send(session, effect)

    def _send(self, session: Session, effect: Effect) -> None:
        def on_part(part: Message) -> None:
            effect.on_part(part)
            if "written" in part:
                self._settle(effect, part)
                self._send_more()

        def on_end(reply: Message | None) -> None:
            if effect.outcome.done():
                if not effect.verdict.done():
                    effect.verdict.set_result(reply)
            elif reply is not None:
                self._settle(effect, None if reply.get("err") == Err.FORGOTTEN else reply)
                self._send_more()

        effect.n = effect.n or next(self._numbers)
        deadline = 0 if effect.withdrawn else session.clock.bridge_time(effect.deadline)
        request = effect.request | {"n": effect.n, "deadline": deadline}
        if not effect.for_any_device:  # The bridge refuses it after a replug not yet seen here.
            request["events"] = self._events_known()
            if self._last_write == effect.n - 1:  # Firmware 0.3.0 sees a replug only this way.
                request["follows"] = True
        effect.sent_on = session, session.send(request, on_end, on_part)
        if effect.withdrawn:
            effect.cancel_request()

    def _settle(self, effect: Effect, outcome: Message | None) -> None:
        if not effect.outcome.done():
            self._unanswered.remove(effect)
            effect.outcome.set_result(outcome)
            is_written = outcome and "written" in outcome and "err" not in outcome
            if effect.n and is_written and not effect.replugged:
                self._last_write = effect.n


def _unsent(cause: str) -> Message:
    return {"err": Err.CANCELLED, "msg": cause, "written": 0}
