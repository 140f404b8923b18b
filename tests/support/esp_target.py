"""An ESP32-S3 on a Device: esp32-mock-bootloader behind a model of the auto-reset circuit.

EN is low while RTS alone is asserted, and BOOT while DTR alone is. The chip samples BOOT a few
milliseconds after EN is released, so line changes that arrive apart start the application instead.
Like a UART, it understands nothing that is sent at the wrong baud rate. Like the flasher stub
with its buffers full, it drops a request that begins before the last one is answered.
"""

import contextlib
import socket
import struct
import termios
import threading
import time

from esp32_mock_bootloader import server

EN_RISE_MS = 5
MIN_RESET_MS = 10
BOOT_LOG = b"ESP-ROM:esp32s3\r\nrst:0x1 (POWERON),boot:0x8 (SPI_FAST_FLASH_BOOT)\r\napp: ready\r\n"
DOWNLOAD_BANNER = b"rst:0x1 (POWERON),boot:0x0 (DOWNLOAD(USB/UART0))\r\nwaiting for download\r\n"

_SYNC, _CHANGE_BAUD_RATE = 0x08, 0x0F


class EspTarget:
    """`boots` lists "application" or "bootloader" for each reset; `flash.read` reads the flash."""

    def __init__(self, device):
        self.device = device
        self.flash = server.FlashImage()
        self.boots = []
        self.baud_rates = set()
        self.boot_is_wired = True
        self.on_request = lambda request: request
        """Gets each request, still escaped, and returns what the chip hears of it."""
        self._baud_rate = 115200
        self._bootloader = None
        self._owes_answer = self._is_early = False
        self._request = b""
        self._lock = threading.RLock()
        self._closed = threading.Event()
        device.add_control_lines()
        device.on_data = self._receive
        self._watcher = threading.Thread(target=self._watch_lines, daemon=True)
        self._watcher.start()

    def close(self):
        self._closed.set()
        self._watcher.join()
        self._stop_bootloader()

    def start_bootloader(self):
        """As if by the board's buttons."""
        self._bootloader, far = socket.socketpair()
        arguments = server.BootloaderConnection(far), self._closed, "esp32s3"
        options = {"flash": self.flash, "exit_on_disconnect": True}
        threading.Thread(
            target=server.handle_client, args=arguments, kwargs=options, daemon=True
        ).start()
        threading.Thread(target=self._pass_answers, args=(self._bootloader,), daemon=True).start()

    def _stop_bootloader(self):
        if self._bootloader:
            with contextlib.suppress(OSError):
                self._bootloader.shutdown(socket.SHUT_RDWR)
        self._bootloader, self._baud_rate, self._request = None, 115200, b""
        self._owes_answer = self._is_early = False

    def _watch_lines(self):
        while not self._closed.wait(0.005):
            with contextlib.suppress(FileNotFoundError):  # Unplugged.
                self._follow_lines()

    def _follow_lines(self):
        with self._lock:
            for boot in _boots(self.device.line_changes())[len(self.boots) :]:
                self._stop_bootloader()
                if boot == "bootloader" and self.boot_is_wired:
                    self.start_bootloader()
                self.boots.append("bootloader" if self._bootloader else "application")
                self.device.send(DOWNLOAD_BANNER if self._bootloader else BOOT_LOG)

    def _receive(self, data):
        with self._lock:
            self._follow_lines()
            if not self._bootloader or self.device.speed() != getattr(
                termios, f"B{self._baud_rate}"
            ):
                return
            self.baud_rates.add(self._baud_rate)
            for index, part in enumerate(data.split(b"\xc0")):
                if index:
                    if self._request and not self._is_early:
                        self._run(self.on_request(self._request))
                    self._request, self._is_early = b"", False
                self._request += part
                self._is_early |= bool(part) and self._owes_answer

    def _run(self, escaped):
        request = escaped.replace(b"\xdb\xdc", b"\xc0").replace(b"\xdb\xdd", b"\xdb")
        if request[:2] == bytes([0, _CHANGE_BAUD_RATE]):
            (self._baud_rate,) = struct.unpack_from("<I", request, 8)
        self._owes_answer = len(request) >= 8 and request[0] == 0 and request[1] != _SYNC
        with contextlib.suppress(OSError):
            self._bootloader.sendall(b"\xc0" + escaped + b"\xc0")

    def _pass_answers(self, bootloader):
        with bootloader, contextlib.suppress(OSError):
            while data := bootloader.recv(65536):
                self._owes_answer = False
                self.device.send(data)


def _boots(changes):
    """What the chip started after each reset so far."""
    now_ms = time.monotonic() * 1000
    boots, reset_at = [], None
    for change in changes:
        if change.rts and not change.dtr:
            reset_at = reset_at or change.ms
        elif reset_at:
            sampled_at = change.ms + EN_RISE_MS
            if sampled_at > now_ms:
                break
            then = [each for each in changes if each.ms <= sampled_at][-1]
            if change.ms - reset_at >= MIN_RESET_MS:
                boots.append("bootloader" if then.dtr and not then.rts else "application")
            reset_at = None
    return boots
