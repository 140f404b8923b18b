"""Each start counts once, whatever its stages print."""

import pytest

from incidents.recognising import recognised
from serial_hub.incidents.recogniser import Recogniser
from serial_hub.incidents.rules import load_rules
from support.crashes import ESP_BOOT


@pytest.mark.parametrize(
    "boot",
    [
        "*** Booting My Application v1.2.0-0a1b2c ***\n*** Using Zephyr OS v4.0.99-0a1b2c ***\n",
        "*** Booting nRF Connect SDK v2.5.0 ***\nAttempting to boot from address 0x8200.\n"
        "*** Booting nRF Connect SDK v2.5.0 ***\nI: Bootloader chainload address offset: 0xc000\n"
        "*** Booting nRF Connect SDK v2.5.0 ***\n",
        "U-Boot 1.1.4 (Jan  8 2014 - 10:00:00)\nDRAM:  64 MB\n",
        "soft reboot\n",
    ],
)
def test_each_start_of_a_chain_of_images_is_one_boot(boot):
    assert [each.kind for each in recognised(boot, boot)] == ["boot", "boot"]


def test_each_start_of_an_image_with_no_banner_is_a_boot():
    mcuboot = "*** Booting Zephyr OS v3.5 ***\nI: Bootloader chainload address offset: 0xc000\n"
    assert [each.kind for each in recognised(mcuboot * 5)] == ["boot"] * 5


@pytest.mark.parametrize(
    "compiler", ["aarch64-poky-linux-gcc (GCC) 13.2.0", "clang version 17.0.6"]
)
def test_u_boots_version_is_no_boot_but_a_hang_after_its_banner_is(compiler):
    banner = "U-Boot 2024.01 (Jan 08 2024 - 10:00:00 +0000)\n\n"
    text = f"{banner}DRAM:  1 GiB\n=> version\n{banner}{compiler}\n=> reset\n{banner}"
    recogniser = Recogniser(load_rules())
    assert [each.kind for each in recogniser.feed(text)] == ["boot"]
    assert recogniser.pending.kind == "boot"
    assert len(recognised(*text)) == 2


def test_the_stages_of_a_boot_count_once():
    linux = (
        "U-Boot SPL 2024.01 (Jan 08 2024)\nU-Boot 2024.01 (Jan 08 2024)\nReset cause: WDOG\n"
        "[    0.000000] Booting Linux on physical CPU 0x0\n[    0.000000] Linux version 6.6.0\n"
    )
    zephyr = "*** Booting MCUboot v2.1.0 ***\n*** Booting Zephyr OS build v3.7.0 ***\n"
    esp8266 = " ets Jan  8 2013,rst cause:4, boot mode:(3,6)\n"
    found = recognised(linux, linux, zephyr, ESP_BOOT, esp8266, "MPY: soft reboot\n")
    assert [each.cause for each in found] == [
        *("WDOG", "WDOG", "", "SW_CPU_RESET", "hardware watchdog", "soft reboot")
    ]
