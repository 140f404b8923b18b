import itertools
import random

import pytest

from serial_hub.text.legibility import ENOUGH_BYTES, is_legible
from serial_hub.tools.internal.auto_baud import RATES
from support.agent import ToolError
from support.terminal import Terminal
from support.uart import rate_of, resampled, talking
from support.waiting import eventually

OUTPUTS = {
    "esp-idf": b"\x1b[0;32mI (%d) wifi: connected to lab, channel 6\x1b[0m\r\n",
    "numbers": b"%d,512\r\n",
    "nmea": b"$GPGGA,%d,4807.038,N,01131.000,E,1,08,0.9,545.4,M,46.9,M,,*47\r\n",
    "one word": b"tick %d\n",
    "utf-8": "温度 %d °C\r\n".encode(),
}


@pytest.mark.parametrize("line", OUTPUTS.values(), ids=OUTPUTS)
@pytest.mark.parametrize("is_continuous", [False, True])
def test_the_first_rate_that_is_legible_is_the_right_one(line, is_continuous):
    chance, lines = random.Random(1), [line % (number * 37) for number in range(40)]

    def verdict(sent_at, read_at):
        if is_continuous:  # The receiver starts anywhere within a character.
            start = chance.uniform(0, 100)
            heard = resampled(b"".join(lines), sent_at, read_at, skipped_bits=start)
            return is_legible(bytes(itertools.islice(heard, ENOUGH_BYTES)))
        sample = b""
        for each in lines:
            sample += bytes(itertools.islice(resampled(each, sent_at, read_at), ENOUGH_BYTES))
            if (found := is_legible(sample)) is not None:
                return found
        return None

    for rate in RATES:
        assert next((each for each in RATES if verdict(rate, each)), None) == rate


def test_the_rate_of_a_reserved_port_is_found_with_nothing_sent(own_home, device, where):
    with own_home.attach("ada") as user, talking(device, 74880):
        user.reserve(ports=[where.get("port") or where["endpoint"]])
        user.open(**where)
        found = user.find_baud_rate()
        assert found["baud_rate"] == rate_of(device) == 74880
        assert user.follow(offset=found["offset"])["items"][0]["dir"] == "rx"
    assert device.received == b""


def test_the_rate_stays_if_it_is_silent_or_binary_or_the_port_is_shared(home, device, agent):
    with home.attach("ada") as user:
        user.open(port=device.path, baud_rate=19200)
        with pytest.raises(ToolError, match=r"silent for 0\.1 s, so it stays at 19200"):
            user.find_baud_rate(wait_ms=100)
        with talking(device, 9600, lambda number: random.Random(number).randbytes(200)):
            with pytest.raises(ToolError, match="reads as text at no usual rate"):
                user.find_baud_rate()
            assert rate_of(device) == 19200
            source = agent.open(port=device.path)["source"]
            changes = agent.entries(source, dir="event")
            with pytest.raises(ToolError, match=r"also open by ada \(agent\)"):
                user.find_baud_rate()
            assert agent.entries(source, dir="event") == changes
            agent.close()


def test_a_search_that_is_given_up_puts_the_rate_back(home, device):
    with home.bridge("given-up", device), talking(device, 2400):
        terminal = Terminal(home, "term", "given-up", "--baud", "auto")
        eventually(lambda: rate_of(device) == 57600)
        terminal.close()
        eventually(lambda: rate_of(device) == 115200)
