"""The decoded frames that `term --elf` and `log --elf` print under a crash's backtrace."""

import itertools
import re
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from serial_hub.incidents.incident import Incident
from serial_hub.incidents.index import Index
from serial_hub.incidents.recogniser import Recogniser
from serial_hub.incidents.rules import Rules
from serial_hub.incidents.scanning import scan
from serial_hub.logs.joining import has_ended
from serial_hub.logs.records import Entry
from serial_hub.logs.view import LogView
from serial_hub.symbols.decoder import Decoder
from serial_hub.text.printable import inert

QUIET_S = 1.0
"""A dump that has no last line is over when nothing has been added to it for this long."""

_HEX = re.compile(r"(?:0x)?([0-9a-fA-F]+)")


def frame_lines(decoder: Decoder, crash: Incident) -> list[str]:
    """Blocks."""
    frames, note = decoder.decode(crash.addresses, crash.elf_sha256)
    has_names = any(frame.function or frame.file for frame in frames)
    return [f"  {inert(str(each))}" for each in [*(frames if has_names else ()), note] if each]


class LiveCrashes:
    """Gives each crash that has addresses once, at its end: the ELF's hash comes after them."""

    def __init__(self, rules: Rules, elf_sha256: str | None = None) -> None:
        """`elf_sha256` is from a boot that came before any of the text."""
        self._recogniser = Recogniser(rules)
        self._elf_sha256 = elf_sha256
        self._given: Incident | None = None
        self._dump, self._dump_grew_at = "", 0.0

    def feed(self, text: str, ts: int) -> list[Incident]:
        ended = self._new(self._recogniser.feed(text, ts))
        if (crash := self._recogniser.crash) and crash.text is not self._dump:
            self._dump, self._dump_grew_at = crash.text, time.monotonic()
        return ended

    def interrupt(self) -> list[Incident]:
        """At a gap."""
        ended = self._new(self._recogniser.finish())
        self._elf_sha256 = None
        return ended

    def overdue(self) -> list[Incident]:
        crash = self._recogniser.crash
        is_over = time.monotonic() - self._dump_grew_at >= QUIET_S
        return self._new([crash]) if crash and is_over else []

    def _new(self, incidents: list[Incident]) -> list[Incident]:
        crashes = []
        for incident in incidents:
            if not incident.is_crash:
                self._elf_sha256 = None
            elif incident.addresses and incident is not self._given:
                incident.elf_sha256 = incident.elf_sha256 or self._elf_sha256
                crashes.append(incident)
                self._given = incident
        return crashes


class _StoredCrashes:
    """One log's crashes. It scans every line, because a search may leave out the ELF's hash."""

    def __init__(self, view: LogView, rules: Rules, seq: int) -> None:
        """From the boot before `seq` on."""
        start = Index(view.folder, lambda crash: None).last_boot_before(seq)
        end = last.seq + 1 if (last := view.last()) else 0
        self._incidents = scan(view, rules, range(start, end), threading.Event())
        self._boot: Incident | None = None
        self._advance()

    def completed_by(self, entry: Entry) -> Incident | None:
        """The crash of which that line has the last address that was not yet shown."""
        while self._crash and self._crash.last_seq < entry.seq:
            self._advance()
        if not (self._crash and self._unseen and self._crash.seq <= entry.seq):
            return None
        self._unseen -= {int(digits, 16) for digits in _HEX.findall(entry.line)}
        return None if self._unseen else self._crash

    def last_elf_sha256(self) -> str | None:
        while self._crash:
            self._advance()
        return self._boot.elf_sha256 if self._boot else None

    def _advance(self) -> None:
        self._crash: Incident | None = None
        for incident in self._incidents:
            if incident.is_crash:
                self._crash, self._unseen = incident, set(incident.addresses)
                return
            self._boot = incident


class LogBacktraces:
    """Frames for `serial-hub log`.

    In the first batch they go `under` a crash's last address. While following, a crash may still
    be growing, so they come `after_batch`.
    """

    def __init__(
        self, decoder: Decoder, rules: Rules, root: Path, reached: Callable[[], dict[str, int]]
    ) -> None:
        """`reached` gives the last `seq` that the batches have looked at in each log."""
        self._reached = reached
        self._decoder, self._rules, self._root = decoder, rules, root
        self._stored: dict[str, _StoredCrashes] = {}
        self._live: dict[str, LiveCrashes] = {}
        self._read_to: dict[str, int] | None = None

    def under(self, entry: Entry) -> list[str]:
        if self._read_to is not None or entry.dir != "rx":
            return []
        crash = self._stored_in(entry.conn, entry.seq).completed_by(entry)
        return frame_lines(self._decoder, crash) if crash else []

    def after_batch(self) -> Iterator[str]:
        reached = self._reached()
        earlier, self._read_to = self._read_to, reached
        if earlier is None:
            return
        for source, end_seq in reached.items():
            if source not in self._live:
                seq = earlier.get(source)
                elf_sha256 = self._stored_in(source, seq).last_elf_sha256() if seq else None
                self._live[source] = LiveCrashes(self._rules, elf_sha256)
            for crash in self._follow(source, range(earlier.get(source, 0) + 1, end_seq + 1)):
                yield from frame_lines(self._decoder, crash)

    def _follow(self, source: str, seqs: range) -> Iterator[Incident]:
        live = self._live[source]
        entries = LogView(self._root / source).walk(seqs.start) if seqs else ()
        for entry in itertools.takewhile(lambda entry: entry.seq < seqs.stop, entries):
            if entry.dir == "rx":
                yield from live.feed(entry.line + "\n" * has_ended(entry), entry.ts)
            elif entry.event == "gap":
                yield from live.interrupt()
        yield from live.overdue()

    def _stored_in(self, source: str, seq: int) -> _StoredCrashes:
        if source not in self._stored:
            self._stored[source] = _StoredCrashes(LogView(self._root / source), self._rules, seq)
        return self._stored[source]
