"""Which of esptool's requests are answered before the chip has seen them."""

import struct
import zlib

import pytest

from serial_hub.flashing.bootloader import STUB_GREETING, Command, Request
from serial_hub.flashing.forecast import Forecast

MEM_END, READ_REG, MD5 = 0x06, 0x0A, 0x13


def packet(direction, command, data):
    content = struct.pack("<BBHI", direction, command, len(data), 0) + data
    return b"\xc0" + content.replace(b"\xdb", b"\xdb\xdd").replace(b"\xc0", b"\xdb\xdc") + b"\xc0"


def request(command, block=b""):
    return Request(packet(0, command, bytes(16) + block))


def is_foreseen_after(forecast, command, status=b"\0\0", then=b""):
    forecast.learn(request(command), packet(1, command, status) + then)
    return forecast.answer_to(request(command)) is not None


def test_only_a_bare_success_that_the_chip_has_given_before_is_foreseen():
    forecast = Forecast()
    assert forecast.answer_to(request(Command.FLASH_DATA)) is None
    for refusal in (b"\xc1\0", b"\xc0\0", b"\1\7\0\0", b"\1\0\0\0"):
        assert not is_foreseen_after(forecast, Command.FLASH_DATA, refusal)
    assert not is_foreseen_after(forecast, Command.FLASH_DATA, then=b"noise")
    assert is_foreseen_after(forecast, Command.FLASH_DATA)
    assert not any(is_foreseen_after(forecast, other) for other in (READ_REG, MD5, MEM_END))


def test_register_writes_that_esptool_times_are_not_held_back():
    forecast = Forecast()
    assert not is_foreseen_after(forecast, Command.WRITE_REG)
    is_foreseen_after(forecast, MEM_END, then=STUB_GREETING)
    assert is_foreseen_after(forecast, Command.WRITE_REG)
    is_foreseen_after(forecast, Command.FLASH_DEFL_BEGIN)
    assert not is_foreseen_after(forecast, Command.WRITE_REG)


def test_a_block_keeps_the_chip_busy_for_as_long_as_it_inflates_to():
    forecast, block = Forecast(), request(Command.FLASH_DEFL_DATA, zlib.compress(bytes(10**6)))
    for _image in range(2):
        talk = [request(Command.FLASH_DEFL_BEGIN), block, block, request(MD5)]
        assert [forecast.note(each) for each in talk] == pytest.approx([0, 0, 40, 40])
