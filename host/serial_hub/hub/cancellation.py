"""Finish work that must not be left half done, such as putting back a device's power or lines."""

import asyncio
from collections.abc import Awaitable


async def uncancelled(work: Awaitable[None]) -> None:
    """Delay any cancellation until the work has ended.

    `asyncio.shield` would let the caller go on at once, and give up its lease meanwhile.
    """
    task, cancellation = asyncio.ensure_future(work), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    try:
        task.result()
    finally:
        if cancellation:
            raise cancellation
