"""Which user each port is kept for, and who queues for it. The lease enforces this.

A request is granted whole or not at all, so nobody holds some ports while waiting for the rest.
"""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

import msgspec

from serial_hub.errors import Busy, Conflict, HubError
from serial_hub.hub import reservation_file
from serial_hub.hub.reservation_file import Reservation
from serial_hub.pieces import now_ms

MAX_RESERVATIONS = 1024
MAX_WAITERS = 128
NO_PURPOSE = "no stated purpose"
# Timers stand still while the computer sleeps, so the clock is read at least this often.
_CLOCK_CHECK_S = 5.0

logger = logging.getLogger(__name__)


class _Waiter(msgspec.Struct, eq=False):
    user: str
    sources: set[str]
    behind: list["_Waiter"] = []
    is_deadlocked: bool = False


class Reservations:
    def __init__(self) -> None:
        self.on_change: Callable[[Reservation, str, str, str | None], None] = lambda *_: None
        """Gets a reservation, and the kind, text and author of the event for its port's log."""
        self.warnings: list[str] = []
        self.all: list[Reservation] = []
        """A port may have several, all of one user: one that is timed, and one for each program."""
        self._by_source: dict[str, Reservation] = {}
        self._taken_away: list[Reservation] = []
        self._waiters: list[_Waiter] = []
        self._is_loaded = False
        self._storing = asyncio.Lock()
        self._changed = asyncio.Event()
        self._expiring: asyncio.Task[None] | None = None

    def of(self, source: str) -> Reservation | None:
        return self._by_source.get(source)

    def refusal(self, source: str, user: str) -> Busy | None:
        found = self._by_source.get(source)
        if found is None or found.user == user:
            return None
        advice = f"you can watch, or queue with 'serial-hub reserve {source} --wait'"
        return Busy(f"{found}; {advice}", reserved=source)

    def affects(self, source: str) -> bool:
        """False if no reservation, present or ended by force, can stop a write to that port."""
        return source in self._by_source or bool(self._taken_away)

    def waiting_for(self, source: str) -> list[str]:
        return list(dict.fromkeys(each.user for each in self._waiters if source in each.sources))

    def tell(self, user: str, source: str | None = None) -> list[str]:
        """A message for each of a user's reservations that was ended by force, given only once."""
        lost = [r for r in self._taken_away if r.user == user and source in (None, r.source)]
        if not lost:
            return []
        self._taken_away = [each for each in self._taken_away if each not in lost]
        self._announce()
        return list(dict.fromkeys(map(loss, lost)))

    async def changed(self) -> None:
        await self._changed.wait()

    async def load(self) -> None:
        """A damaged file is reported, and left as it is."""
        async with self._storing:
            if self._is_loaded:
                return
            try:
                stored = await asyncio.to_thread(reservation_file.load)
            except HubError as error:
                self.warnings = [f"no reservation is in force: {error}"]
                raise
            self._is_loaded, self.warnings = True, []
            self._taken_away = [each for each in stored if each.ended_by]
            self._set([each for each in stored if not each.ended_by])
            self._expiring = asyncio.create_task(self._expire(stored))

    async def close(self) -> None:
        if self._expiring:
            self._expiring.cancel()
            await asyncio.wait([self._expiring])

    async def reserve(
        self,
        wanted: Sequence[Reservation],
        duration_ms: int | None,
        patience_s: float,
        on_place: Callable[[int, str], None],
    ) -> list[Reservation]:
        """Queue, and then grant or extend. `on_place` gets each new place, and the reason."""
        if len(self._waiters) >= MAX_WAITERS or len(self.all) >= MAX_RESERVATIONS:
            raise Busy("the hub has too many reservations or waiters; release some")
        waiter = _Waiter(wanted[0].user, {each.source for each in wanted})
        self._waiters.append(waiter)
        try:
            self._announce()
            await self._await_turn(waiter, patience_s, on_place)
            return await asyncio.shield(self._grant(wanted, duration_ms))
        finally:
            self._waiters.remove(waiter)
            self._announce()

    def end(self, ended: Collection[Reservation], by: str | None, user: str | None = None) -> None:
        """`by` is None when the time is up. If `user` is not the holder, the holder is told."""
        self._set([each for each in self.all if each not in ended])
        for each in ended:
            kind, text = "released", f"released {each.user}'s reservation for {each.purpose}"
            if by is None:
                kind, text = "expired", f"{each.user}'s reservation for {each.purpose} expired"
            elif user not in (None, each.user):
                kind, text, each.ended_by = "released_by_force", f"{text} by force", by
                self._taken_away.append(each)
            self.on_change(each, kind, text, by)

    def leave(self, client: object) -> None:
        self._taken_away = [each for each in self._taken_away if each.client is not client]
        if own := [each for each in self.all if each.client is client]:
            self.end(own, own[0].by)

    async def save(self) -> None:
        async with self._storing:
            await asyncio.to_thread(reservation_file.save, [*self.all, *self._taken_away])

    async def _await_turn(
        self, waiter: _Waiter, patience_s: float, on_place: Callable[[int, str], None]
    ) -> None:
        give_up_at, told = asyncio.get_running_loop().time() + patience_s, None
        while cause := self._obstacle(waiter):
            if waiter.is_deadlocked and patience_s:
                raise Conflict(
                    f"{cause}, and that user waits for a port of yours; release yours, and "
                    "reserve all that you need at once"
                )
            if asyncio.get_running_loop().time() >= give_up_at:
                advice = "try again later" if patience_s else "queue with --wait or wait_ms"
                raise Busy(f"{cause}; nothing was reserved, so {advice}")
            if told != (told := (len(waiter.behind) + 1, cause)):
                on_place(*told)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(give_up_at):
                    await self._changed.wait()

    def _obstacle(self, waiter: _Waiter) -> str | None:
        if held := self._held_by_others(waiter):
            return str(held[0])
        if waiter.behind:
            first = waiter.behind[0]
            return f"{first.user} is ahead in the queue for {min(first.sources & waiter.sources)}"
        return None

    def _held_by_others(self, waiter: _Waiter) -> list[Reservation]:
        held = filter(None, map(self.of, sorted(waiter.sources)))
        return [each for each in held if each.user != waiter.user]

    def _grant(
        self, wanted: Sequence[Reservation], duration_ms: int | None
    ) -> asyncio.Task[list[Reservation]]:
        """Put the reservations in force at once. The task saves them, or else undoes that."""
        now, granted, replaced = now_ms(), [], {}
        for asked in wanted:
            own = (r for r in self.all if r.source == asked.source and r.client is asked.client)
            earlier = next(own, None)
            new = msgspec.structs.replace(
                asked,
                purpose=asked.purpose or (earlier.purpose if earlier else NO_PURPOSE),
                since=earlier.since if earlier else now,
                until=now + duration_ms if duration_ms else None,
            )
            if earlier and earlier.terms == new.terms and not duration_ms:
                new = earlier
            else:
                replaced[new] = earlier
            granted.append(new)
        self._set([*(each for each in self.all if each not in replaced.values()), *replaced])

        async def store() -> list[Reservation]:
            try:
                if wanted[0].client is None:
                    await self.save()
            except HubError:
                self._set(list(filter(None, (replaced.get(each, each) for each in self.all))))
                raise
            for new, earlier in replaced.items():
                kind = "extended" if earlier else "reserved"
                self.on_change(new, kind, f"{kind} {new.terms}", new.by)
            return granted

        return asyncio.create_task(store())

    async def _expire(self, stored: list[Reservation]) -> None:
        """End reservations when their time is up, and save the file whenever one is dropped."""
        while True:
            now = now_ms()
            self._taken_away = [r for r in self._taken_away if not r.until or r.until > now]
            if due := [each for each in self.all if each.until and each.until <= now]:
                self.end(due, None)
            present = [each for each in (*self.all, *self._taken_away) if each.client is None]
            if set(stored) - set(stored := present):
                try:
                    await self.save()
                except HubError as error:
                    logger.warning("%s", error)
                continue
            left_s = [min((r.until - now) / 1000, _CLOCK_CHECK_S) for r in self.all if r.until]
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(left_s, default=None)):
                    await self._changed.wait()

    def _set(self, reservations: list[Reservation]) -> None:
        self.all = reservations
        last_to_end_last = sorted(reservations, key=lambda each: each.until or 0)
        self._by_source = {each.source: each for each in last_to_end_last}
        self._announce()

    def _announce(self) -> None:
        self._order_queue()
        self._changed.set()
        self._changed.clear()

    def _order_queue(self) -> None:
        """First come, first served, but nobody waits behind someone who waits for them.

        That lets a holder extend, or add a port, while others queue.
        """
        waits_for: defaultdict[str, set[str]] = defaultdict(set)

        def awaited_by(user: str) -> set[str]:
            found, fresh = set[str](), waits_for[user]
            while fresh:
                found |= fresh
                fresh = {further for each in fresh for further in waits_for[each]} - found
            return found

        for waiter in self._waiters:
            holders = {each.user for each in self._held_by_others(waiter)}
            waiter.is_deadlocked = any(waiter.user in awaited_by(each) for each in holders)
            if not waiter.is_deadlocked:
                waits_for[waiter.user] |= holders
        for index, waiter in enumerate(self._waiters):
            rivals = [each for each in self._waiters[:index] if each.sources & waiter.sources]
            users = {each.user for each in rivals} - {waiter.user}
            users = {each for each in users if waiter.user not in awaited_by(each)}
            waiter.behind = [each for each in rivals if each.user in users]
            waits_for[waiter.user] |= users


def loss(reservation: Reservation) -> str:
    return f"{reservation.ended_by} ended your reservation of {reservation.source} by force"
