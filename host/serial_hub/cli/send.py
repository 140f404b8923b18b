"""serial-hub send: one exchange, for scripts."""

import sys
from typing import Annotated, Any

from serial_hub.cli import options
from serial_hub.cli.commands import Group, argument, option
from serial_hub.cli.console import JsonFlag, Result, diagnose, print_json, tell_gaps
from serial_hub.errors import Disconnected, Invalid
from serial_hub.text.lines import readable

NO_MATCH_STATUS = 3

app = Group()

_HIDDEN = "the device asked for a password, so this line is hidden from the log"
# Room for 1 MiB written as hex.
_MAX_STDIN_BYTES = 6 * 1024 * 1024
_REPLY = "The reply"
_ENCODINGS = "utf8|hex|base64|escaped"


@app.command()
@options.with_line_settings
def send(
    settings: dict[str, Any],
    port: options.Port,
    data: Annotated[str, argument("DATA", "What to send; - sends the bytes of stdin.")],
    newline: Annotated[
        str | None,
        option("--newline -n none|cr|lf|crlf", "Added to DATA (none, or the profile's)."),
    ] = None,
    encoding: Annotated[
        str | None, option(f"--encoding -e {_ENCODINGS}", r"Of DATA; escaped reads \r \n \xNN.")
    ] = None,
    charset: options.Charset = None,
    secret: Annotated[bool, option("--secret", "Keep DATA out of the log.")] = False,
    char_delay: options.CharDelay = 0,
    line_delay: options.LineDelay = 0,
    match: Annotated[str | None, option("--match -m TEXT", "Ends it.", _REPLY)] = None,
    match_encoding: Annotated[
        str | None, option(f"--match-encoding {_ENCODINGS}", "Of TEXT.", _REPLY)
    ] = None,
    regex: Annotated[str | None, option("PATTERN", "Ends it, instead of --match.", _REPLY)] = None,
    timeout_ms: Annotated[int, option("MS", "The longest wait.", _REPLY)] = 5000,
    idle_ms: Annotated[
        int | None,
        option(
            "--idle-ms --idle-timeout-ms MS", "Silence that ends it (50, with no match).", _REPLY
        ),
    ] = None,
    as_hex: Annotated[bool, option("--hex", "Print it as hex.", _REPLY)] = False,
    no_reply: Annotated[bool, option("--no-reply", "Do not wait for one.", _REPLY)] = False,
    as_json: JsonFlag = False,
) -> None:
    """Send DATA and print the reply. The exit status is 3 if it does not match."""
    if no_reply and (match or regex):
        raise Invalid("--no-reply leaves nothing to match; pass one or the other")
    sending: dict[str, Any] = {
        "data": _stdin(encoding) if data == "-" else data,
        "encoding": encoding,
        "newline": newline,
        "secret": secret,
        "char_delay_ms": char_delay,
        "line_delay_ms": line_delay,
    }
    if isinstance(sending["data"], bytes):
        sending |= {"data": sending["data"].hex(), "encoding": "hex"}
    with options.opened(port, charset=charset, **settings) as hub:
        if no_reply:
            reply = hub.call("write", sending)
        else:
            ending = {"match": match, "match_encoding": match_encoding, "regex": regex}
            waiting = {"timeout_ms": timeout_ms, "idle_timeout_ms": idle_ms}
            reply = hub.call("transact", sending | ending | waiting | {"include_hex": True})
    if reply.get("secret") and not secret:
        diagnose(_HIDDEN)
    if no_reply:
        if as_json:
            print_json({"secret": False} | reply)
        return
    print_reply(reply, as_json=as_json, as_hex=as_hex)
    mistake = _ending_mistake(sending["data"], sending["encoding"], reply.get("newline"))
    _judge(reply, match or regex, timeout_ms, mistake or "check the baud rate and the line ending")
    if mistake and data and reply["text"] == data and not reply["matched"]:
        diagnose(f"only the echo came back; {mistake}")
        diagnose(r"the device still has that text; to discard it, start with \x15 and -e escaped")


def _stdin(encoding: str | None) -> bytes | str:
    content = sys.stdin.buffer.read(_MAX_STDIN_BYTES + 1)
    if len(content) > _MAX_STDIN_BYTES:
        raise Invalid("stdin has far more than the 1 MiB that one write takes; send it in parts")
    try:
        return content.decode("utf-8-sig") if encoding else content
    except UnicodeDecodeError:
        raise Invalid("stdin is not text; leave --encoding out to send it as it is") from None


def print_reply(reply: Result, *, as_json: bool, as_hex: bool = False) -> None:
    if as_json:
        print_json(_with_defaults(reply))
    elif as_hex:
        print(reply["hex"])
    elif not sys.stdout.isatty():
        sys.stdout.buffer.write(bytes.fromhex(reply["hex"]))
    elif reply["text"]:
        print(readable(reply["text"]).removesuffix("\n"))
    sys.stdout.flush()


def _with_defaults(reply: Result) -> Result:
    """Fill in the fields that the hub left out because they have their default values."""
    import msgspec

    from serial_hub.operations.exchange import Received

    fields = msgspec.to_builtins(msgspec.structs.asdict(msgspec.convert(reply, Received)))
    del fields["match_sought"]
    return {name: value for name, value in fields.items() if value is not None}


def _ending_mistake(data: str, encoding: str | None, newline: str | None) -> str | None:
    """The likeliest reason why a device does not answer."""
    if not encoding and newline == "none":
        if data.endswith((r"\r", r"\n")):
            return "the backslash was sent as it is; add --encoding escaped"
        if not data.endswith(("\r", "\n")):
            return "no line ending was added, and most consoles need --newline cr"
    return None


def _judge(reply: Result, sought: str | None, timeout_ms: int, advice: str) -> None:
    tell_gaps(reply.get("gaps", []))
    if incidents := reply.get("incidents"):
        diagnose(f"meanwhile the device printed: {'; '.join(incidents)}")
    if typist := reply.get("interrupted_by"):
        diagnose(f"{typist} typed meanwhile, so the reply may be partly theirs")
    if reply["stopped_reason"] == "disconnected":
        raise Disconnected("the port was disconnected before the reply ended; check the cable")
    if sought and not reply["matched"]:
        ending = (
            f"within {timeout_ms} ms" if reply["timed_out"] else "before the device fell silent"
        )
        hint = "" if b"\n" in bytes.fromhex(reply["hex"]) else f"; {advice}"
        diagnose(f"'{sought}' did not come {ending}{hint}")
        sys.exit(NO_MATCH_STATUS)
    if not reply["bytes"]:
        diagnose(f"no reply within {timeout_ms} ms; {advice}")
