import asyncio
import gc

from serial_hub.errors import Invalid
from serial_hub.hub.connection import Client
from serial_hub.hub.hub import Hub, OpenRequest
from serial_hub.settings import Settings


def count_locks():
    gc.collect()
    return sum(type(each) is asyncio.Lock for each in gc.get_objects())


def test_the_hub_keeps_no_lock_for_an_address_with_no_port(tmp_path):
    hub = Hub(Settings.from_env({}, tmp_path))
    client = Client("test", hub.settings)

    async def try_addresses():
        requests = [OpenRequest(f"sim://absent{number % 5}") for number in range(10)]
        opens = [hub.open(client, request) for request in requests]
        return {type(each) for each in await asyncio.gather(*opens, return_exceptions=True)}

    before = count_locks()
    assert asyncio.run(try_addresses()) == {Invalid}
    assert count_locks() <= before
