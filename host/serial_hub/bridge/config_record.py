"""The record that gives a bridge its name, secrets and wiring: see protocol/CONFIG.md."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, fields
from typing import Any

from serial_hub.bridge import codec
from serial_hub.bridge.endpoint import DEFAULT_PORT, TOKEN_BYTES

MAGIC = b"SC"
MAX_NAME_BYTES = 64
MAX_UARTS = 8
PIN_KEYS = ("tx", "rx", "rts", "cts", "de", "dtr_out", "rts_out", "en", "boot")
LED_KINDS = ("high", "low", "rgb")
LISTEN_KINDS = ("tcp", "ws", "kcp")

_MAX_GPIO = 255
_DIAL_URL = re.compile(
    r"(?:(?P<broker>mqtts?)|wss?)://(?:[A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])"
    r'(?::(?P<port>[0-9]{1,5}))?(?(broker)|(?:/[!"$-~]*)?)'
)


class BadRecordError(ValueError):
    """The bytes or values do not make a configuration record."""


@dataclass(frozen=True)
class UartConfig:
    tx: int | None = None
    rx: int | None = None
    rts: int | None = None
    cts: int | None = None
    de: int | None = None
    dtr_out: int | None = None
    rts_out: int | None = None
    en: int | None = None
    boot: int | None = None
    baud: int = 115200
    data_bits: int = 8
    stop_bits: int = 1
    parity: str = "none"
    flow: str = "none"

    def __post_init__(self) -> None:
        for key in PIN_KEYS:
            _check_pin(key, getattr(self, key))
        _check_number("baud", self.baud, 50, 20_000_000)
        _check_number("data_bits", self.data_bits, 5, 8)
        _check_number("stop_bits", self.stop_bits, 1, 2)
        _check_choice("parity", self.parity, ("none", "even", "odd", "mark", "space"))
        _check_choice("flow", self.flow, ("none", "rtscts", "dsrdtr", "xonxoff"))


@dataclass(frozen=True)
class BridgeConfig:
    name: str
    token: bytes = field(repr=False)
    certificate: bytes = field(repr=False)  # X.509, DER
    key: bytes = field(repr=False)  # PKCS#8, DER
    wifi_ssid: str | None = None
    wifi_password: str | None = field(default=None, repr=False)  # None for an open network
    port: int = DEFAULT_PORT
    listen: str = "tcp"
    dial: str | None = None
    dial_user: str | None = field(default=None, repr=False)
    dial_password: str | None = field(default=None, repr=False)
    dial_ca: bytes | None = field(default=None, repr=False)  # X.509, DER, one after another
    led: int | None = None
    led_kind: str = "high"
    uarts: tuple[UartConfig, ...] = ()

    def __post_init__(self) -> None:
        _check_text("name", self.name, 1, MAX_NAME_BYTES)
        if not isinstance(self.token, bytes) or len(self.token) != TOKEN_BYTES:
            raise BadRecordError(f"a bridge's token is {TOKEN_BYTES} bytes")
        if not isinstance(self.certificate, bytes) or not self.certificate:
            raise BadRecordError("a bridge needs a certificate")
        if not isinstance(self.key, bytes) or not self.key:
            raise BadRecordError("a bridge needs a key")
        if self.wifi_ssid is not None:
            _check_text("wifi_ssid", self.wifi_ssid, 1, 32)
        if self.wifi_password is not None:
            _check_text("wifi_password", self.wifi_password, 8, 64)
        _check_number("port", self.port, 1, 65535)
        self._check_carrier()
        _check_pin("led", self.led)
        _check_choice("led_kind", self.led_kind, LED_KINDS)
        if len(self.uarts) > MAX_UARTS:
            raise BadRecordError(f"a bridge has at most {MAX_UARTS} uarts")

    @property
    def carrier(self) -> str:
        return self.dial.partition(":")[0] if self.dial else self.listen

    def _check_carrier(self) -> None:
        _check_choice("listen", self.listen, LISTEN_KINDS)
        if self.dial is not None:
            _check_text("dial", self.dial, 1, 255)
            url = _DIAL_URL.fullmatch(self.dial)
            if not url or not 1 <= int(url["port"] or 1) <= 65535:
                raise BadRecordError("a bridge's dial is mqtt[s]://HOST[:PORT] or a ws[s]:// URL")
            if url["broker"] and re.search(r"[/+#\0]", self.name):
                raise BadRecordError("a bridge's dial cannot be a broker, with that name")
        if self.dial_user is not None:
            _check_text("dial_user", self.dial_user, 1, 128)
        if self.dial_password is not None:
            _check_text("dial_password", self.dial_password, 1, 512)
        if self.dial_ca is not None and not (isinstance(self.dial_ca, bytes) and self.dial_ca):
            raise BadRecordError("a bridge's dial_ca holds certificates")


def encode(config: BridgeConfig) -> bytes:
    values = _without_defaults(config)
    if config.uarts:
        values["uarts"] = [_without_defaults(uart) for uart in config.uarts]
    return codec.encode(values, magic=MAGIC)


def decode(record: bytes) -> BridgeConfig:
    """Read a record, or a whole flash partition that starts with one; else raise BadRecordError."""
    try:
        values = next(codec.Decoder(magic=MAGIC).feed(record), None)
    except codec.BadFrameError as error:
        raise BadRecordError(f"the configuration record has a bad {error.reason}") from error
    if values is None:
        raise BadRecordError("the configuration record is cut short")
    uarts = values.get("uarts", [])
    if not isinstance(uarts, list) or not all(isinstance(uart, dict) for uart in uarts):
        raise BadRecordError("a bridge's uarts are an array of maps")
    values["uarts"] = tuple(UartConfig(**_known(UartConfig, uart)) for uart in uarts)
    required: codec.Message = dict.fromkeys(("name", "token", "certificate", "key"))
    return BridgeConfig(**required | _known(BridgeConfig, values))


def _known(kind: type[Any], values: codec.Message) -> codec.Message:
    return {each.name: values[each.name] for each in fields(kind) if each.name in values}


def _without_defaults(config: BridgeConfig | UartConfig) -> codec.Message:
    values = ((each, getattr(config, each.name)) for each in fields(config))
    return {each.name: value for each, value in values if value != each.default}


def _check_text(key: str, value: object, least: int, most: int) -> None:
    if not isinstance(value, str) or not least <= len(value.encode()) <= most:
        raise BadRecordError(f"a bridge's {key} is {least} to {most} bytes of text")


def _check_number(key: str, value: object, least: int, most: int) -> None:
    if type(value) is not int or not least <= value <= most:
        raise BadRecordError(f"a bridge's {key} is a number from {least} to {most}")


def _check_pin(key: str, value: object) -> None:
    if value is not None:
        _check_number(key, value, 0, _MAX_GPIO)


def _check_choice(key: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise BadRecordError(f"a bridge's {key} is one of {', '.join(choices)}")
