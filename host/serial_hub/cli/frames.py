"""serial-hub frames and send-file."""

import contextlib
import json
import math
import time
from datetime import datetime
from typing import Annotated, Any

from serial_hub.cli import options
from serial_hub.cli.commands import Group, argument, option, option_group
from serial_hub.cli.console import JsonFlag, Result, diagnose, inert, print_json, tell_gaps, warn
from serial_hub.errors import HubError, TimedOut
from serial_hub.framing.summary import TEXT_FRAMINGS, summary
from serial_hub.ipc.blocking import BlockingCalls

app = Group()

_FRAMINGS = "raw|line|delimiter|markers|fixed|length|slip|cobs|modbus_rtu|nmea|at"
# Silence can end a frame, but `follow` returns only for new bytes, so poll as well.
_LOOK_AGAIN_MS = 500


@app.command()
@options.with_line_settings
@option_group(
    "shape",
    "The shape of a frame",
    delimiter=(str, "HEX", "For delimiter."),
    start=(str, "HEX", "Marker, for markers, fixed and length."),
    end=(str, "HEX", "Marker."),
    length=(int, "N", "Size of a whole fixed frame."),
    length_size=(int, "N", "Bytes in the length field (1)."),
    length_offset=(int, "N", "Bytes between start and length."),
    length_adjust=(int, "N", "Added to the length."),
    little_endian=(bool, "--little-endian/--no-little-endian", "Byte order of the length."),
    checksum=(str, "NAME", "Such as xor or crc16-modbus."),
    checksum_skip=(int, "N", "Leading bytes that it leaves out."),
    newline=(str, "none|cr|lf|crlf", "Ends --send."),
    final_codes=(list[str], "--final-code TEXT", "For at: one more line that ends a reply."),
    silence_ms=(int, "N", "Silence that ends a frame."),
    max_frame_bytes=(int, "N", "Longer ones are damaged."),
)
@option_group(
    "filters",
    "Filters",
    direction=(str, "rx|tx|both", "Only this direction."),
    contains=(str, "TEXT", "Only frames with this text."),
    contains_hex=(str, "HEX", "Only frames with these bytes."),
    min_length=(int, "N", "Only frames this long or longer."),
)
def frames(
    shape: Result,
    filters: Result,
    settings: dict[str, Any],
    port: options.Port,
    framing: Annotated[str, option(f"--framing -f {_FRAMINGS}", "How frames end.")] = "raw",
    send: Annotated[str | None, option("DATA", "Frame and send this; show the reply.")] = None,
    encoding: Annotated[
        str | None, option("NAME", "Of --send: utf8, hex, base64, escaped or a character set.")
    ] = None,
    count: Annotated[int | None, option("--count -n", "This many frames.")] = None,
    timeout_ms: Annotated[int | None, option("MS", "Give up after this long.", min=0)] = None,
    echo: Annotated[
        bool | None, option("--echo/--no-echo", "Whether the line echoes --send (learnt).")
    ] = None,
    history: Annotated[bool, option("--history", "Show the newest frames.")] = False,
    time_from: Annotated[str | None, option("--since TIME", "Show all since, such as 10m.")] = None,
    extract: Annotated[str | None, option("PATH", "Print one value: frames[-1].bytes[2].")] = None,
    as_json: JsonFlag = False,
    charset: Annotated[str | None, option("NAME", "Of the text (utf-8).")] = None,
) -> None:
    """Watch a port's traffic as frames, look back over it, or send one and show the reply."""
    arguments = shape | filters | {"framing": framing, "send": send, "encoding": encoding}
    arguments |= {"count": count, "timeout_ms": timeout_ms, "echo": echo, "extract": extract}
    arguments |= {"history": history, "time_from": time_from}
    printer = _Printer(as_json, as_text=framing.lower() in TEXT_FRAMINGS)
    with (
        contextlib.suppress(KeyboardInterrupt),
        options.opened(port, charset=charset, **settings) as hub,
    ):
        if send is None and extract is None and (time_from or not history):
            _page_through(hub, arguments, printer, follows=not time_from)
            return
        result = hub.call("frames", arguments)
        printer.show_result(result)
        if "doubt" in result:
            diagnose(f"the reply is in doubt: {result['doubt']}")
        if "incidents" in result:
            diagnose(f"meanwhile the device printed: {'; '.join(result['incidents'])}")
        if result.get("timed_out"):
            raise TimedOut(f"timed out after {result['count']} frames; try --timeout-ms")
        if send is not None and result["damaged"]:
            raise HubError("the reply is damaged; check the line settings and the framing")


@app.command()
@options.with_line_settings
@option_group(
    "pacing",
    "Pacing, for raw",
    char_delay_ms=(int, "MS", "Pause between bytes."),
    line_delay_ms=(int, "MS", "Pause after each line."),
    chunk_bytes=(int, "N", "The size of a chunk."),
    chunk_delay_ms=(int, "MS", "Pause after a chunk."),
)
def send_file(
    pacing: Result,
    settings: dict[str, Any],
    port: options.Port,
    path: Annotated[str, argument("FILE", "What to send.")],
    protocol: Annotated[
        str, option("--protocol -p raw|xmodem|xmodem_1k|ymodem", "How to send.")
    ] = "raw",
    timeout_ms: Annotated[
        int | None, option("MS", "How long the receiver may take to start (60000).")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Send a file as it is, or by XMODEM or YMODEM to a receiver that you start on the device."""
    arguments = pacing | {"path": path, "protocol": protocol, "timeout_ms": timeout_ms}
    result = options.call_on_port(port, "send_file", arguments, "sending", **settings)
    warn(result)
    if as_json:
        print_json(result)
    else:
        retries = f", {result['retries']} retries" if result.get("retries") else ""
        diagnose(f"sent {result['bytes']} bytes in {result['elapsed_ms'] / 1000:.1f} s{retries}")


class _Printer:
    def __init__(self, as_json: bool, *, as_text: bool) -> None:
        self._as_json = as_json
        self._as_text = as_text
        self._gaps: list[Result] = []

    def show_result(self, result: Result) -> None:
        if self._as_json:
            print_json(result)
        elif "value" in result:
            value = result["value"]
            print(inert(value) if isinstance(value, str) else json.dumps(value))
        else:
            self.show_frames(result)

    def show_frames(self, result: Result) -> None:
        gaps = result.get("gaps", [])
        # A page starts after the last sound frame, so it may repeat a gap.
        tell_gaps(gap for gap in gaps if gap not in self._gaps)
        self._gaps = gaps
        notices = [each | {"unsolicited": True} for each in result.get("unsolicited", [])]
        others = notices + [each | {"unmatched": True} for each in result.get("unmatched", [])]
        for frame in sorted(result["frames"] + others, key=lambda each: each["offset"]):
            if "unmatched" in frame:
                diagnose(f"not the reply, as {frame['reason']}: {self._line(frame)}")
            else:
                print(json.dumps(frame) if self._as_json else self._line(frame), flush=True)

    def _line(self, frame: Result) -> str:
        moment = datetime.fromtimestamp(frame["ts"] / 1000).time().isoformat("milliseconds")
        content = inert(frame["text"]) if self._as_text else bytes.fromhex(frame["hex"]).hex(" ")
        remark = frame.get("error") or ("unsolicited" if "unsolicited" in frame else "")
        # After text, more words would pass for the device's.
        notes = [] if self._as_text else [frame.get("by"), summary(frame)]
        said = inert(" · ".join(filter(None, notes)))
        line = f"{moment} {frame['dir']} {content}" + (f"  [{remark}]" if remark else "")
        return line + (f"  # {said}" if said else "")


def _is_counted(frame: Result) -> bool:
    return "error" not in frame or frame["checksum_ok"] is False


def _is_before(frame: Result, position: Result) -> bool:
    """Writes that the device has not answered all have the offset of its next byte."""
    is_there = frame["dir"] == "tx" and frame["offset"] == position["offset"]
    return bool(is_there and frame["ts"] * 1000 <= position["mark"])


def _page_through(
    hub: BlockingCalls, arguments: dict[str, Any], printer: _Printer, *, follows: bool
) -> None:
    """Show every frame from a time up to now; or, if it `follows`, from now on."""
    left, timeout_ms = arguments["count"], arguments.pop("timeout_ms")
    seen = start = hub.call("follow", {"wait_ms": 0})
    if follows:
        arguments |= {"from_offset": seen["offset"]}
    give_up_at = math.inf if timeout_ms is None else time.monotonic() + timeout_ms / 1000
    try:
        while True:
            page = hub.call("frames", arguments | {"count": left}, give_up_at=give_up_at)
            new = [each for each in page["frames"] if not (follows and _is_before(each, start))]
            printer.show_frames(page | {"frames": new})
            arguments["cursor"], reason = page["next_cursor"], page["stopped_reason"]
            left = left and left - sum(map(_is_counted, new))
            # Only the hub can tell a damaged frame, which counts, from noise.
            has_all = reason == "count" and new == page["frames"]
            if has_all or (left is not None and left <= 0) or (reason == "end" and not follows):
                return
            if reason == "end":
                place = {"offset": seen["offset"], "mark": seen["mark"], "wait_ms": _LOOK_AGAIN_MS}
                seen = hub.call("follow", place, give_up_at=give_up_at)
    except TimeoutError:
        if left:
            raise TimedOut(f"timed out {left} short of --count; try --timeout-ms") from None
