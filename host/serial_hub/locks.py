"""A lock for each of any number of names."""

import asyncio
import weakref


class NamedLocks:
    """Keeps a lock only while some task holds or awaits it."""

    def __init__(self) -> None:
        self._locks = weakref.WeakValueDictionary[str, asyncio.Lock]()

    def __getitem__(self, name: str) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())
