"""Keep one log's incidents in a file beside it, which outlasts the log's eviction.

An open log hands over its entries as it writes them, so secrets are starred and a backlog is
included. Whatever was not seen that way is read from the log. Everything here blocks, and any
thread may call it.
"""

import contextlib
import copy
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from serial_hub.files import storage
from serial_hub.incidents.history import History
from serial_hub.incidents.incident import Incident
from serial_hub.incidents.rules import Rules
from serial_hub.incidents.scanning import EntryScanner, scan
from serial_hub.logs.header import read_header
from serial_hub.logs.records import Entry, WholeLines
from serial_hub.logs.view import LogView

FORMAT = 1
FILE_NAME = "incidents.json"
_FEW_ENTRIES = 10_000
"""A shorter log with no incidents gets no file, because scanning it again is quicker."""
# What is not saved when a hub dies is found in the log again.
_SAVE_NEWS_EVERY_S, _SAVE_PROGRESS_EVERY_S = 5.0, 600.0


class _Stored(History):
    format: int = FORMAT
    rules: str = ""
    next_seq: int = 1
    """The entries before it have been scanned with those rules."""


class _Version(msgspec.Struct):
    format: int


class Index:
    def __init__(self, folder: Path, on_crash: Callable[[Incident], None]) -> None:
        """`on_crash` gets each crash of an open log at its start, while it may still grow."""
        self.folder = folder
        self.problem: str | None = None
        self._on_crash = on_crash
        self._lock, self._scan_lock = threading.Lock(), threading.Lock()
        self._stop_scan = threading.Event()
        self._is_writable = True
        self._stored = self._load()
        self._scanner: EntryScanner | None = None
        self._watched = range(0)
        """The entries that the scanner has had."""
        self._announced: Incident | None = None
        self._has_news = False
        self._saved_at = time.monotonic() - _SAVE_NEWS_EVERY_S

    def watch(self, rules: Rules, next_seq: int) -> bool:
        """The log is open. Says whether it has earlier entries for `catch_up`."""
        with self._lock:
            self._scanner, self._watched = EntryScanner(rules), range(next_seq, next_seq)
            if self._stored.next_seq > next_seq:  # The file belongs to a log that was replaced.
                self._stored = _Stored()
            if next_seq == 1:
                self._stored.rules = rules.digest
            return self._stored.next_seq < next_seq or self._stored.rules != rules.digest

    def written(self, entries: Sequence[Entry] | WholeLines, next_seq: int) -> None:
        with self._lock:
            if not self._scanner:
                return
            if isinstance(entries, WholeLines):
                self._add(self._scanner.feed_lines(entries))
            else:
                self._add(self._scanner.feed(entries))
            self._watched = range(self._watched.start, next_seq)
            every_s = _SAVE_NEWS_EVERY_S if self._has_news else _SAVE_PROGRESS_EVERY_S
            if time.monotonic() - self._saved_at >= every_s:
                self._save()

    def cleared(self, next_seq: int) -> None:
        with self._lock:
            self._abandon_scan()
            self._stored, self._has_news, self.problem = _Stored(next_seq=next_seq), False, None
            if self._scanner:
                rules = self._scanner.recogniser.rules
                self._scanner, self._watched = EntryScanner(rules), range(next_seq, next_seq)
                self._stored.rules = rules.digest
            storage.remove(self.folder / FILE_NAME)
            self._is_writable = True

    def closed(self) -> None:
        with self._lock:
            if self._scanner:
                self._add(self._scanner.recogniser.finish())
                self._save()
                self._stored.next_seq = self._scanned_to()
                self._scanner = None

    def stop(self) -> None:
        """End a scan that is under way, for the hub's shutdown."""
        self._stop_scan.set()

    def catch_up(self, make_view: Callable[[], LogView], rules: Rules) -> History:
        """All that is known, with a boot or a crash that is still being printed."""
        with self._scan_lock:
            view = make_view()
            first, last = view.first(), view.last()
            with self._lock:
                if self._stored.rules != rules.digest:
                    self._change_rules(rules, first)
                end = self._watched.start if self._scanner else last.seq + 1 if last else 0
                seqs, stop = range(self._stored.next_seq, end), self._stop_scan
                known = list(self._stored.incidents)
            if seqs:
                found = History()
                # A new view, because the log may have grown up to `end` since the first.
                found.add(filter(_is_new_to(known), scan(make_view(), rules, seqs, stop)))
                with self._lock:
                    if not stop.is_set():
                        self._merge(found, end)
        with self._lock:
            pending = self._scanner.recogniser.pending if self._scanner else None
            incidents = [*self._stored.incidents, *filter(None, [pending])]
            return History(list(map(copy.copy, incidents)), self._stored.dropped_until_ts)

    def last_boot_before(self, seq: int) -> int:
        """Of those known without a scan, or else 0. Nothing before a boot bears on what follows."""
        with self._lock:
            boots = (each.seq for each in self._stored.incidents if not each.is_crash)
            return max((each for each in boots if each <= seq), default=0)

    def _merge(self, found: History, end: int) -> None:
        stored = self._stored
        stored.incidents += found.incidents
        stored.dropped_until_ts = stored.dropped_until_ts or found.dropped_until_ts
        stored.next_seq = max(stored.next_seq, end)
        self._save()

    def _change_rules(self, rules: Rules, first: Entry | None) -> None:
        """What the log still has is scanned again. The incidents of what it has lost stay."""
        stored = self._stored
        stored.rules = rules.digest
        if first:
            stored.incidents = [each for each in stored.incidents if each.earliest_seq < first.seq]
            stored.next_seq = first.seq
        if self._scanner and self._scanner.recogniser.rules.digest != rules.digest:
            end = self._watched.stop
            self._scanner, self._watched = EntryScanner(rules), range(end, end)

    def _abandon_scan(self) -> None:
        self._stop_scan.set()
        self._stop_scan = threading.Event()

    def _add(self, found: list[Incident]) -> None:
        assert self._scanner
        self._stored.add(found)
        self._has_news |= bool(found)
        for crash in (*found, self._scanner.recogniser.crash):
            if crash and crash.is_crash and crash is not self._announced:
                self._announced = crash
                self._on_crash(crash)

    def _scanned_to(self) -> int:
        if not self._scanner or self._stored.next_seq < self._watched.start:
            return self._stored.next_seq
        pending = self._scanner.recogniser.pending
        return pending.seq if pending else self._watched.stop

    def _save(self) -> None:
        self._saved_at, self._has_news = time.monotonic(), False
        self._stored.trim()
        stored = msgspec.structs.replace(self._stored, next_seq=self._scanned_to())
        if not stored.incidents and stored.next_seq < _FEW_ENTRIES:
            return
        # A full disk is the log's to report. A folder that someone has removed stays removed.
        with contextlib.suppress(OSError):
            if self._is_writable and self.folder.is_dir():
                storage.replace_file(self.folder / FILE_NAME, msgspec.json.encode(stored))

    def _load(self) -> _Stored:
        path = self.folder / FILE_NAME
        try:
            content = path.read_bytes()
            if msgspec.json.decode(content, type=_Version).format > FORMAT:
                self._is_writable = False
                self.problem = f"{path} is from a newer serial-hub"
                return _Stored()
            stored = msgspec.json.decode(content, type=_Stored)
        except FileNotFoundError:
            return _Stored()
        except (OSError, ValueError):
            self.problem = f"{path} could not be read"
            return _Stored()
        # Release 0.3.0 clears a log without knowing of this file.
        cleared_to = read_header(self.folder).first_seq
        stored.incidents = [each for each in stored.incidents if each.seq >= cleared_to]
        return stored


def _is_new_to(known: list[Incident]) -> Callable[[Incident], bool]:
    spans: dict[tuple[str, ...], list[range]] = {}
    for each in known:
        spans.setdefault(each.signature, []).append(range(each.earliest_seq, each.seq + 1))
    starts = {(each.seq, each.kind) for each in known}

    def is_new(found: Incident) -> bool:
        is_folded = any(found.seq in span for span in spans.get(found.signature, ()))
        return not is_folded and (found.seq, found.kind) not in starts

    return is_new
