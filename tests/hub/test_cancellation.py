import asyncio

import pytest

from serial_hub.errors import Disconnected
from serial_hub.hub.cancellation import uncancelled


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("cancellations", [0, 1, 3])
def test_work_ends_before_its_caller_however_often_that_is_cancelled(cancellations, fails):
    async def scenario():
        begun, may_end, ended = asyncio.Event(), asyncio.Event(), []

        async def work():
            begun.set()
            await may_end.wait()
            ended.append(caller.done())
            if fails:
                raise Disconnected("unplugged")

        caller = asyncio.create_task(uncancelled(work()))
        await begun.wait()
        for _ in range(cancellations):
            caller.cancel()
            await asyncio.sleep(0)
        may_end.set()
        (outcome,) = await asyncio.gather(caller, return_exceptions=True)
        return ended, type(outcome)

    unhindered = Disconnected if fails else type(None)
    expected = asyncio.CancelledError if cancellations else unhindered
    assert asyncio.run(scenario()) == ([False], expected)
