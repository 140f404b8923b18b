"""A cellular modem that takes AT commands, and sends unsolicited lines after some. No I/O."""

import time

from serial_hub import __version__
from serial_hub.lab.device import VirtualDevice

MAX_COMMAND_BYTES = 256

_NOTICE_AFTER_S = 0.2
_RING_EVERY_S = 2.0
_FACTS = {
    "I": f"serial-hub demo-modem {__version__}",
    "+CGMI": "serial-hub",
    "+CGMM": "demo-modem",
    "+CGMR": __version__,
    "+GMR": __version__,
    "+CGSN": "000000000000000",
    "+CPIN?": "+CPIN: READY",
}


class Modem(VirtualDevice):
    def __init__(self) -> None:
        self._command = bytearray()
        self._notices: list[str] = []
        self._restore()

    def receive(self, data: bytes) -> bytes:
        return b"".join(map(self._key, data))

    def wake(self) -> bytes:
        notices, self._notices = self._notices, []
        if self._ringing:
            notices.append("RING")
            self.wake_at = time.monotonic() + _RING_EVERY_S
        return _printed(notices)

    def _restore(self) -> None:
        self._echoes = self._radio_on = True
        self._reports_network = self._ringing = False

    def _key(self, key: int) -> bytes:
        echo = bytes([key]) if self._echoes else b""
        if key == ord("\b"):
            del self._command[-1:]
        elif key != ord("\r"):
            self._command.append(key)
            del self._command[MAX_COMMAND_BYTES:]
        else:
            # As V.250 has it, whatever comes before the prefix is ignored.
            _, prefix, command = self._command.upper().decode("latin-1").partition("AT")
            self._command.clear()
            if prefix:
                return echo + _printed(self._run(command.replace(" ", "")))
        return echo

    def _run(self, command: str) -> list[str]:
        answers = _FACTS | {
            "+CSQ": f"+CSQ: {21 if self._radio_on else 99},99",
            "+CFUN?": f"+CFUN: {self._radio_on:d}",
            "+CREG?": f"+CREG: {self._reports_network:d},{self._radio_on:d}",
        }
        if command in answers:
            return [answers[command], "OK"]
        if command.startswith("D"):
            return ["NO CARRIER"]
        return ["OK" if self._apply(command) else "ERROR"]

    def _apply(self, command: str) -> bool:
        match command:
            case "E" | "E0" | "E1":
                self._echoes = command == "E1"
            case "Z" | "&F":
                self._restore()
            case "+CFUN=1,1":
                self._restore()
                self._announce("RDY", "+CPIN: READY")
            case "+CFUN=0" | "+CFUN=1":
                self._radio_on = command.endswith("1")
                self._report_network()
            case "+CREG=0" | "+CREG=1":
                self._reports_network = command.endswith("1")
                self._report_network()
            case "+RING":
                self._ringing = True
                self._announce()
            case "A" | "H" | "H0":
                self._ringing = False
            case _:
                return command in ("", "V1", "+CMEE=0", "+CMEE=1", "+CMEE=2")
        return True

    def _report_network(self) -> None:
        if self._reports_network:
            self._announce(f"+CREG: {self._radio_on:d}")

    def _announce(self, *lines: str) -> None:
        self._notices += lines
        self.wake_at = self.wake_at or time.monotonic() + _NOTICE_AFTER_S


def _printed(lines: list[str]) -> bytes:
    return "".join(f"\r\n{line}\r\n" for line in lines).encode()
