"""Run the recogniser over a log's entries or a port's bytes, passing over what can hold nothing."""

import codecs
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice

import msgspec
import stringzilla

from serial_hub.incidents.incident import Incident
from serial_hub.incidents.recogniser import LINES_BEFORE, MAX_LINE_CHARS, Recogniser
from serial_hub.incidents.rules import Rules
from serial_hub.logs.blocks import Wanted
from serial_hub.logs.joining import has_ended
from serial_hub.logs.records import Entry, WholeLines
from serial_hub.logs.view import LogView
from serial_hub.pieces import Chunk, Piece
from serial_hub.text.lines import without_escapes

# Events after which output may be missing, each with a text by which a search finds its entries.
_BREAKS = {"gap": "bytes missing: ", "opened": "opened "}
_ENTRIES_BEFORE = 2 * LINES_BEFORE
_FEW_ENTRIES = 32

_decoder = msgspec.msgpack.Decoder(list[Entry])


class EntryScanner:
    """Takes a log's entries in order, many at a time."""

    def __init__(self, rules: Rules) -> None:
        self.recogniser = Recogniser(rules)
        self._passed = deque[bytes | WholeLines](maxlen=_ENTRIES_BEFORE)
        """The last entries that were not fed to the recogniser. A crash needs them as context.

        They are encoded, because objects that outlive their batch fragment the hub's memory.
        """
        self._passed_count = 0
        self._has_skipped = False
        self._unfinished = ""

    def feed(self, entries: Sequence[Entry]) -> list[Incident]:
        received = [entry for entry in entries if entry.dir == "rx"]
        recogniser = self.recogniser
        has_break = len(received) < len(entries) and any(e.event in _BREAKS for e in entries)
        if not (has_break or recogniser.needs_every_line or self._may_start_in(received)):
            self.pass_over(entries)
            return []
        if len(entries) > _FEW_ENTRIES:  # Most of them can still be passed over.
            size = max(len(entries) // 8, _FEW_ENTRIES)
            starts = range(0, len(entries), size)
            return [each for at in starts for each in self.feed(entries[at : at + size])]
        if self._has_skipped or self._passed_count > _ENTRIES_BEFORE:
            recogniser.skip()
        passed = [each for run in self._passed for each in _entries(run)][-_ENTRIES_BEFORE:]
        found = [each for entry in (*passed, *entries) for each in self._read(entry)]
        self._passed.clear()
        self._has_skipped, self._passed_count = False, 0
        self._note_end(entries)
        return found

    def feed_lines(self, lines: WholeLines) -> list[Incident]:
        """As `feed`, but it builds their entries only if they may matter."""
        text = self._unfinished + lines.data.decode(lines.charset, "replace")
        if self._unfinished or _has_inner_escapes(lines.data):
            text = without_escapes(text)
        if self.recogniser.needs_every_line or self.recogniser.rules.may_start_in(text):
            return self.feed(lines.entries())
        if len(lines.sizes) >= _ENTRIES_BEFORE:
            self._passed.clear()
        self._passed.append(lines)
        self._passed_count += len(lines.sizes)
        self._unfinished = ""
        return []

    def pass_over(self, entries: Sequence[Entry], *, after_others: bool = False) -> None:
        if after_others or len(entries) >= _ENTRIES_BEFORE:
            self._passed.clear()
        if entries:
            self._passed.append(msgspec.msgpack.encode(entries[-_ENTRIES_BEFORE:]))
        self._has_skipped |= after_others
        self._passed_count += len(entries)
        self._note_end(entries)

    def _may_start_in(self, received: list[Entry]) -> bool:
        rules = self.recogniser.rules
        if not self._unfinished:
            whole = [entry.line for entry in received if not entry.cut]
            text = "\r\n".join([*whole, ""])
            if len(whole) == len(received) and not _has_inner_escapes(text.encode()):
                return rules.may_start_in(text)
        # With nothing between them, so that a text is found wherever its line was cut.
        return _may_start_in(rules, self._unfinished + "".join(entry.line for entry in received))

    def _note_end(self, entries: Sequence[Entry]) -> None:
        rest = ""
        for entry in reversed(entries[-_ENTRIES_BEFORE:]):
            if entry.dir == "rx":
                if has_ended(entry):
                    self._unfinished = ""
                    break
                rest = entry.line + rest
        self._unfinished = (self._unfinished + rest)[-MAX_LINE_CHARS:]

    def _read(self, entry: Entry) -> list[Incident]:
        if entry.dir == "rx":
            return self.recogniser.feed(entry.line + "\n" * has_ended(entry), entry.ts, entry.seq)
        return self.recogniser.finish() if entry.event in _BREAKS else []


def scan(view: LogView, rules: Rules, seqs: range, stop: threading.Event) -> Iterator[Incident]:
    """The incidents that start in that range of a log. Blocks."""
    scanner, next_seq = EntryScanner(rules), seqs.start
    wanted = Wanted([*rules.texts, *_BREAKS.values()])

    def feed(block: list[Entry]) -> list[Incident]:
        nonlocal next_seq
        new = [entry for entry in block if next_seq <= entry.seq < seqs.stop]
        next_seq = new[-1].seq + 1 if new else next_seq
        return scanner.feed(new)

    for block in view.blocks(seqs.start, descending=False, wanted=wanted, last_seq=seqs.stop - 1):
        if stop.is_set():
            return
        if block and block[0].seq > next_seq:
            passed = block[:_ENTRIES_BEFORE]
            if _is_lead_in(rules, passed):  # Unpacking the block before would double the work.
                next_seq = passed[-1].seq + 1
            else:
                earlier = islice(view.walk(block[0].seq - 1, descending=True), _ENTRIES_BEFORE)
                passed = [entry for entry in earlier if entry.seq >= next_seq][::-1]
            scanner.pass_over(passed, after_others=True)
        yield from feed(block)
        if scanner.recogniser.needs_every_line:
            for following in view.blocks(next_seq, descending=False, last_seq=seqs.stop - 1):
                yield from feed(following)
                if stop.is_set() or not scanner.recogniser.needs_every_line:
                    break
    yield from scanner.recogniser.finish()


class StreamScanner:
    """Takes the pieces that a wait reads."""

    def __init__(self, rules: Rules, charset: str) -> None:
        self._recogniser = Recogniser(rules)
        self._decoder = codecs.getincrementaldecoder(charset)("replace")
        self._unfinished = ""
        self._passed_lines = 0
        self.ended: list[Incident] = []

    @property
    def incidents(self) -> list[Incident]:
        return [*self.ended, *filter(None, [self._recogniser.pending])]

    def add(self, piece: Piece) -> None:
        recogniser = self._recogniser
        if not isinstance(piece, Chunk):
            self.ended += recogniser.feed(self._unfinished) + recogniser.finish()
            self._unfinished = ""
            return
        text = self._unfinished + self._decoder.decode(piece.data)
        end = max(text.rfind("\n"), text.rfind("\r")) + 1
        text, self._unfinished = text[:end], text[end:][-MAX_LINE_CHARS:]
        if recogniser.needs_every_line or _may_start_in(recogniser.rules, text):
            if self._passed_lines >= LINES_BEFORE:  # What it read last does not lead up to this.
                recogniser.skip()
            self._passed_lines = 0
            self.ended += recogniser.feed(text)
        else:
            self._passed_lines += text.count("\n")


def _entries(passed: bytes | WholeLines) -> list[Entry]:
    return passed.entries() if isinstance(passed, WholeLines) else _decoder.decode(passed)


def _is_lead_in(rules: Rules, entries: list[Entry]) -> bool:
    """Whether these entries start no incident, and are enough context for one that follows."""
    whole_lines = [entry.line for entry in entries if entry.dir == "rx" and not entry.cut]
    return len(whole_lines) == _ENTRIES_BEFORE and not _may_start_in(rules, "".join(whole_lines))


def _has_inner_escapes(lines: bytes) -> bool:
    """Whether an escape sequence may be in mid-line, where it could hide a rule's text."""
    if b"\x1b" not in lines:
        return False
    count = stringzilla.Str(b"\n" + lines).count
    at_edges = count(b"\n\x1b") + count(b"\x1b[0m\r\n") - count(b"\n\x1b[0m\r\n", allowoverlap=True)
    return bool(count(b"\x1b") > at_edges)


def _may_start_in(rules: Rules, text: str) -> bool:
    # Where lines are joined, a sequence that broke off would take the next line's first letter.
    return rules.may_start_in(text) or (
        "\x1b" in text and rules.may_start_in(without_escapes(text))
    )
