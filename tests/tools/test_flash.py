"""Real esptool against the mock bootloader, on a local pty and through the bridge."""

import contextlib
import hashlib
import itertools
import json
import random
import termios
import threading
import time

import pytest

from provisioning.mock_chip import watch_restarts
from serial_hub.errors import TimedOut
from serial_hub.flashing import sender
from serial_hub.flashing.job import FlashJob
from serial_hub.tools.core import flash
from support.agent import ToolError
from support.esp_target import BOOT_LOG, EspTarget
from support.network import Proxy
from support.waiting import eventually

APP = random.Random(3).randbytes(40_000)


@pytest.fixture
def target(device, cleanup):
    return cleanup.enter_context(contextlib.closing(EspTarget(device)))


@pytest.fixture
def where(target, where):
    """The target is wired up before anything opens the port."""
    return where


@pytest.fixture
def images(home, tmp_path):
    path = home.project / f"{tmp_path.name}.bin"
    path.write_bytes(APP)
    return [{"offset": "0x10000", "path": path.name}]


def test_the_command_flashes_beside_an_agent_that_sees_one_note_and_the_boot_log(
    home, agent, target, where, images, cleanup
):
    if endpoint := where.get("endpoint"):
        slow = Proxy(int(endpoint.rpartition(":")[2]), delay_s=0.025)
        where = {"endpoint": cleanup.enter_context(contextlib.closing(slow)).endpoint}
    source = agent.open(**where, baud_rate=9600)["source"]
    done = home.run("flash", source, "0x10000", images[0]["path"], "--chip", "ESP32-S3")

    assert target.flash.read(0x10000, len(APP)) == APP
    assert (target.boots, target.baud_rates) == (["bootloader", "application"], {115200, 921600})
    assert "verified" in done.stderr
    assert done.stdout.splitlines() == BOOT_LOG.decode().splitlines()
    assert target.device.speed() == termios.B9600

    seen = agent.read(match="ready\r\n", wait_ms=20_000)
    assert (seen["text"].encode(), seen["start_offset"], seen.get("gaps")) == (BOOT_LOG, 0, None)
    others = [e["line"] for e in agent.entries(source) if e["dir"] != "rx"][1:]
    assert others == ["flash: wrote 40000 bytes to the ESP32-S3"]

    agent.close()
    agent.open(**where)  # A bridge must not offer esptool's traffic as backlog.
    assert agent.logged_stream(source) == BOOT_LOG


@pytest.fixture
def network(where, cleanup):
    if "endpoint" not in where:
        pytest.skip("a local port has no network")
    proxy = Proxy(int(where["endpoint"].rpartition(":")[2]))
    return cleanup.enter_context(contextlib.closing(proxy))


def test_a_flash_works_across_half_a_second_of_round_trip(home, agent, target, network):
    device, to_chip = target.device, target.device.on_data

    def hurry_after_the_change_of_rate(data):
        """Only the steps up to there have short time-outs."""
        if 921600 in target.baud_rates:
            network.delay_s = 0
        to_chip(data)

    device.on_data, network.delay_s = hurry_after_the_change_of_rate, 0.25
    (home.project / "small.bin").write_bytes(APP[:1000])
    agent.open(endpoint=network.endpoint)
    assert agent.flash(images=[{"offset": 4096, "path": "small.bin"}], chip="esp32s3")["verified"]
    assert target.flash.read(4096, 1000) == APP[:1000]
    assert target.boots == ["bootloader", "application"]


@pytest.mark.parametrize("answer_s", [0, 0.3], ids=["in a write", "before an answer"])
def test_a_network_that_stalls_is_blamed_and_the_cable_is_not(
    agent, target, network, images, answer_s
):
    device, to_chip = target.device, target.device.on_data

    def stall_after_sync(data):
        if b"\xc0\x00\x0a" in data:  # READ_REG
            time.sleep(answer_s)
            network.flowing.clear()
        to_chip(data)

    device.on_data = stall_after_sync
    agent.open(endpoint=network.endpoint)
    flashing = agent.start("flash", images=images)
    with pytest.raises(ToolError, match=r"network|link is down") as failure:
        flashing.result()
    assert "cable" not in str(failure.value)


def number_of(request):
    """Of a block of the image, else None."""
    content = request.replace(b"\xdb\xdc", b"\xc0").replace(b"\xdb\xdd", b"\xdb")
    return content[12] if content[1] in (0x03, 0x11) else None


def damaged(request):
    return b"B".join(request.rsplit(b"A", 1))


def test_a_chip_that_answers_otherwise_than_before_still_gets_each_request_in_turn(
    home, agent, target, network
):
    """One block is refused, the link drops at another, and a third inflates to 300 kB."""
    noise = random.Random(4).randbytes(200_000)
    image = noise[:150_000] + b"\xff" * 300_000 + noise[150_000:]
    (home.project / "mixed.bin").write_bytes(image)
    blocks, answers, send = [], itertools.count(), target.device.send

    def damage_one_block(request):
        if (number := number_of(request)) is not None:
            blocks.append(number)
        if number == 6:
            network.cut()
            network.mend()
        return damaged(request) if number == 2 and blocks.count(2) == 1 else request

    def vary_the_value(answer):
        """A ROM leaves an old value in answers that have none."""
        varies = answer[2] in (0x07, 0x09) and next(answers) % 4 == 3
        send(answer[:5] + b"\x01" + answer[6:] if varies else answer)

    target.on_request, target.device.send = damage_one_block, vary_the_value
    agent.open(endpoint=network.endpoint)
    assert agent.flash(images=[{"offset": "0x10000", "path": "mixed.bin"}])["verified"]
    assert target.flash.read(0x10000, len(image)) == image
    assert blocks == [0, 1, 2, *range(2, 13)]


@pytest.mark.parametrize(
    ("fault", "message", "heard"),
    [
        ("refuses", r"answered FLASH_DATA with error 0xc1 \(bad checksum\)", [0, 1, 1, 1]),
        ("crashes", r"answered FLASH_DATA with 'Guru Meditation", [0, 1]),
        ("forgets", r"MD5 of file does not match", [0, 1, 2]),
    ],
    ids=["refuses", "crashes", "forgets"],
)
def test_a_block_that_fails_after_esptool_had_its_answer_fails_the_flash(
    agent, target, network, images, fault, message, heard
):
    blocks = []

    def fail(request):
        if (number := number_of(request)) is not None:
            blocks.append(number)
        if (number, fault) == (1, "crashes"):
            target.device.send(b"Guru Meditation Error\r\n")
            return b""
        if (number, fault) == (2, "forgets"):
            target.flash.erase_region(0x10000, 4096)
        return damaged(request) if (number, fault) == (1, "refuses") else request

    target.on_request = fail
    agent.open(endpoint=network.endpoint)
    with pytest.raises(ToolError, match=message):
        agent.flash(images=images)
    assert blocks == heard


def test_in_secure_download_mode_a_flash_needs_the_chips_answer_to_every_block(
    call, target, network, tmp_path, monkeypatch
):
    """There is no stub and no MD5, so esptool ends before the last blocks have been sent."""
    image, send = APP[:4096], target.device.send

    def flag_the_mode(answer):
        is_security_info = answer.startswith(b"\xc0\1\x14") and len(answer) > 30
        send(answer[:9] + b"\4" + answer[10:] if is_security_info else answer)

    def flash_it(unanswered=-1):
        target.on_request = lambda request: b"" if number_of(request) == unanswered else request
        return call("flash", images=[{"offset": "0x10000", "path": "app.bin"}], chip="esp32s3")

    target.device.send = flag_the_mode
    monkeypatch.setattr(flash, "reachable", lambda client, text, writing: tmp_path / text)
    (tmp_path / "app.bin").write_bytes(image)
    call("open", endpoint=network.endpoint)
    assert (flash_it()["verified"], target.flash.read(0x10000, len(image))) == (False, image)
    monkeypatch.setattr(sender, "_SILENCE_S", 0.5)
    for block in (3, 2):  # The hub waits for the last answer, and the bridge for the others.
        with pytest.raises(TimedOut, match="the chip stopped answering"):
            flash_it(unanswered=block)


def test_a_flash_that_is_cancelled_leaves_no_block_waiting_in_the_bridge(
    agent, target, network, images
):
    stalled = threading.Event()

    def stall_in_a_batch(request):
        if number_of(request) == 1:
            stalled.set()
        return b"" if stalled.is_set() else request

    target.on_request = stall_in_a_batch
    agent.open(endpoint=network.endpoint)
    flashing = agent.start("flash", images=images)
    eventually(stalled.is_set)
    before = len(target.device.received)
    flashing.cancel()
    agent.write(data="mine again")
    target.device.expect(b"mine again")
    assert target.device.received[before:] == b"mine again"
    eventually(lambda: target.boots[-1] == "application")


def test_a_build_folder_is_flashed_with_no_reset(home, agent, target, source, tmp_path):
    build = home.project / tmp_path.name
    (build / "parts").mkdir(parents=True)
    (build / "parts/table.bin").write_bytes(b"table" * 100)
    (build / "app.bin").write_bytes(APP)
    listing = {
        "flash_files": {"0x10000": "app.bin", "0x8000": "parts/table.bin"},
        "extra_esptool_args": {"chip": "esp32s3"},
    }
    (build / "flasher_args.json").write_text(json.dumps(listing))
    (build / "app.elf").write_bytes(elf := b"\x7fELF" + APP)
    (tmp_path / "private.elf").write_bytes(b"\x7fELF of another project")
    (build / "link.elf").symlink_to(tmp_path / "private.elf")
    lines_before = target.device.line_changes()
    target.start_bootloader()

    result = agent.flash(build_dir=build.name, reset="none")
    assert (result["verified"], result["reset"], result["bytes_written"]) == (True, False, 40_500)
    assert (target.flash.read(0x8000, 5), target.flash.read(0x10000, 5)) == (b"table", APP[:5])
    assert target.device.line_changes() == lines_before
    remembered = {path.name: path.read_bytes() for path in home.state.glob("elf/v1/*")}
    assert remembered == {f"{hashlib.sha256(elf).hexdigest()}.elf": elf}
    (warning,) = result["warnings"]
    assert "private.elf is outside the allowed folders" in warning


def test_a_failed_flash_leaves_the_port_usable(agent, target, where, images):
    source = agent.open(**where, baud_rate=9600)["source"]
    with pytest.raises(ToolError, match=r"esptool failed.*Wrong chip"):
        agent.flash(images=images, chip="esp32c3")
    assert agent.read(match="app: ready", wait_ms=20_000)["matched"]
    assert (target.boots[-1], target.device.speed()) == ("application", termios.B9600)
    assert agent.entries(source, contains="flash: failed")


def test_a_replug_ends_a_flash_before_more_of_the_image_is_sent(agent, target, source, images):
    device, to_chip, stalled = target.device, target.device.on_data, threading.Event()

    def stall_after_a_block(data):
        if len(device.received) > 20_000 and data.endswith(b"\xc0") and len(data) > 1:
            stalled.set()
        if not stalled.is_set():
            to_chip(data)

    device.on_data = stall_after_a_block
    flashing = agent.start("flash", images=images)
    eventually(stalled.is_set)
    device.unplug()
    before = len(device.received)
    device.plug(with_control_lines=True)
    with pytest.raises(ToolError, match=r"disconnected|unplugged"):
        flashing.result()
    assert len(device.received) == before


def test_a_second_reset_that_takes_the_chip_off_the_usb_does_not_end_a_flash(
    call, target, tmp_path, monkeypatch
):
    resets = []

    async def work_only_the_second_time(job):
        if resets:
            target.start_bootloader()
            job._port.recording.end_waits()
        resets.append(job)

    monkeypatch.setattr(FlashJob, "_enter_bootloader", work_only_the_second_time)
    monkeypatch.setattr(flash, "reachable", lambda client, text, writing: tmp_path / text)
    (tmp_path / "app.bin").write_bytes(APP)
    call("open", port=target.device.path)
    assert call("flash", images=[{"offset": "0x10000", "path": "app.bin"}])["verified"]


def test_the_watchdog_ends_a_download_mode_entered_by_hand_on_native_usb(
    call, target, tmp_path, monkeypatch
):
    def on_native_usb(*arguments, **options):
        job = FlashJob(*arguments, **options)
        job.resets = job._is_native_usb = True
        return job

    restarts = watch_restarts(monkeypatch)
    monkeypatch.setattr(flash, "FlashJob", on_native_usb)
    monkeypatch.setattr(flash, "reachable", lambda client, text, writing: tmp_path / text)
    (tmp_path / "app.bin").write_bytes(APP)
    call("open", port=target.device.path)
    target.start_bootloader()
    result = call("flash", images=[{"offset": "0x10000", "path": "app.bin"}])
    assert (restarts, result["verified"]) == (["watchdog"], True)


def test_a_hub_that_is_killed_leaves_no_copy_of_the_image(
    own_home, new_agent, target, images, tmp_path
):
    (temporary := tmp_path / "temporary").mkdir()
    agent, writing = new_agent(TMPDIR=temporary), threading.Event()
    agent.open(port=target.device.path)
    target.device.on_data = lambda data: writing.set()
    flashing = agent.start("flash", images=images)
    eventually(writing.is_set)
    own_home.kill_hub()
    with pytest.raises(ToolError, match="hub stopped or died"):
        flashing.result()
    left = [path.name for path in temporary.rglob("*") if not (path.is_dir() or path.is_symlink())]
    assert left == ["esptool.cfg"]


def test_a_cancelled_flash_binds_others_until_it_has_restored_the_port(
    agent, new_agent, target, where, images
):
    target.boot_is_wired = False
    agent.open(**where, baud_rate=9600)
    other = new_agent()
    other.open(**where)
    flashing = agent.start("flash", images=images)
    eventually(lambda: len(target.boots) == 2)  # It has tried a second way in.
    with pytest.raises(ToolError, match=r"held by ada \(agent\) for flash"):
        other.write(data="x", timeout_ms=1)
    flashing.cancel()
    other.write(data="mine again")
    target.device.expect(b"mine again")
    other.await_status(baud_rate=9600, dtr=True, rts=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either images or build_dir"),
        ({"images": [{"offset": "0x1001", "path": "a"}]}, "multiple of 4"),
        ({"images": [{"offset": 0, "path": "absent.bin"}]}, "is missing"),
        ({"images": [{"offset": 0, "path": "/etc/hostname"}]}, "outside the allowed folders"),
        ({"images": [{"offset": at, "path": "two.bin"} for at in (0, 4096)]}, "runs into"),
        ({"build_dir": "."}, "no flasher_args.json"),
    ],
)
def test_what_cannot_be_flashed_is_refused_first(home, agent, arguments, message):
    (home.project / "two.bin").write_bytes(bytes(8192))
    agent.open(endpoint="sim://board")
    with pytest.raises(ToolError, match=message):
        agent.flash(**arguments)
    assert agent.status()["bytes_out"] == 0
