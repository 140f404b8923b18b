"""A log's lines do not depend on where its entries, blocks or pages end."""

import tempfile

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from serial_hub.logs.blocks import Wanted
from serial_hub.logs.lines import MAX_LINE_BYTES, LineSplitter
from serial_hub.logs.partition import Partition
from serial_hub.logs.records import Received
from serial_hub.logs.search import Query, place_of, search
from serial_hub.text.lines import shown
from serial_hub.text.patterns import Pattern

atoms = st.sampled_from([b"a", b"b", b"\r", b"\n", b"\r\n", b"\x1b[31m", "é".encode()])


class Log:
    """Of a device that pauses after every `step` bytes, in blocks of three entries."""

    source = "s"

    def __init__(self, data, step):
        splitter = LineSplitter("s", 1, "utf-8")
        for at in range(0, len(data), step):
            splitter.add(Received(at, data[at : at + step], at))
            splitter.cut()
        self.entries = splitter.entries

    def blocks(self, seq, *, descending, **hints):
        blocks = [self.entries[at : at + 3] for at in range(0, len(self.entries), 3)]
        return blocks[::-1] if descending else blocks

    def walk(self, seq, *, descending):
        return iter(self.entries[:seq][::-1] if descending else self.entries[seq - 1 :])

    def paged(self, **query):
        found, passed = [], {}
        while hit := next(search([self], Query(**query), passed), None):
            found.append(hit.entry)
            passed["s"] = place_of(hit.entry)
        return sorted(found, key=place_of)


@given(st.lists(atoms).map(b"".join), st.integers(1, 9), st.booleans(), st.sampled_from(["", "ab"]))
def test_lines_are_the_same_however_they_are_cut(data, step, descending, needle):
    found = Log(data, step).paged(contains=needle, descending=descending)
    expected = [line for line in shown(data.decode()).splitlines() if line and needle in line]
    assert [line for entry in found if (line := shown(entry.line))] == expected
    assert needle or "".join(entry.hex for entry in found) == data.hex()


@given(st.lists(atoms).map(b"".join), st.integers(1, 4), st.integers(0, 12))
def test_adjoining_ranges_give_each_byte_once(data, step, seq):
    log = Log(data, step)
    found = log.paged(seq_to=seq) + log.paged(seq_from=seq + 1)
    assert "".join(entry.hex for entry in found) == data.hex()


@pytest.mark.parametrize(
    ("line", "began"),
    [
        (b"\x1b[01;32mConnecting.... done\n", 8),
        (b"uart:~$ \x1b[8D\x1b[J<inf> up\n", 8),
        (b"uart:~$ \x1b[8D\x1b[Jerase 100%\x1b[4D\x1b[Jdone\n", 8),
        (b"Erasing: 100%\x1b[4D\x1b[Jdone\n", 0),
    ],
)
def test_a_line_has_the_time_of_the_first_byte_that_it_still_shows(line, began):
    assert [entry.ts for entry in Log(line, 8).paged()] == [began]


words = st.sampled_from(["ab", "c", "-", "é"])
controls = ["\x1b[1m", "\x1b[K", "\b", "\x1b[1D", "\x1b[2D\x1b[J", "\x1b[8D\x1b[J", "\x1b]0;t\a"]
controls += ["\x1b[m\x0f", "\x1b[1K", "\a"]


@given(st.lists(words | st.sampled_from(controls)).map("".join))
def test_no_block_is_passed_over_that_shows_the_text(line):
    raw = msgspec.json.Encoder().encode_lines(Log(f"{line}\n".encode(), 4096).entries)
    with tempfile.TemporaryFile() as file:
        partition = Partition(file, line, file.write(raw))
        for text in {shown(line), shown(line)[1:], shown(line)[-3:]} - {""}:
            assert list(partition.select(range(1), Wanted([text]))) == [0]


@pytest.mark.parametrize(
    ("last", "blocks"),
    [("uart:~$ \x1b[8D\x1b[Jdone", []), ("Erasing: 100%\x1b[4D\x1b[Jdone", [0])],
)
@pytest.mark.parametrize("prompts", [0, 3])
def test_an_erased_prompt_lets_a_block_be_passed_over_but_an_erased_word_does_not(
    prompts, last, blocks
):
    text = "uart:~$ \x1b[8D\x1b[J<inf> up\n" * prompts + f"{last}\n"
    raw = msgspec.json.Encoder().encode_lines(Log(text.encode(), 4096).entries)
    with tempfile.TemporaryFile() as file:
        partition = Partition(file, text, file.write(raw))
        assert list(partition.select(range(1), Wanted(["Erasing: done"]))) == blocks


def test_what_a_search_learns_of_a_partition_lapses_when_it_grows(tmp_path):
    path, encode = tmp_path / "part", msgspec.json.Encoder().encode_lines
    whole, *divided = Log(b"ok\npanic\n", 6).entries

    def blocks_with_panic(entries):
        with path.open("ab+") as file:
            file.write(encode(entries))
            file.flush()
            return list(Partition(file, path.name, file.tell()).select(range(1), Wanted(["panic"])))

    assert (blocks_with_panic([whole]), blocks_with_panic(divided)) == ([], [0])


def test_readings_with_a_control_character_are_rows_but_a_binary_frame_is_whole():
    def rows(data, step=4096):
        return [entry.line for entry in Log(data, step).paged()]

    assert rows(b"\x02net 1.0 kg\r\x02net 2.0 kg\r") == ["\x02net 1.0 kg", "\x02net 2.0 kg"]
    assert rows(b"\x00net 1.0 kg\rnet 2.0 kg\r") == ["\x00net 1.0 kg", "net 2.0 kg"]
    assert rows(b"\x00Connecting.... done\n", 11) == ["\x00Connecting.... done"]
    assert rows(b"\x02frame 1\x03\x02frame 2\x03", 9) == ["\x02frame 1\x03", "\x02frame 2\x03"]
    assert rows(b"\x01\x03\x02\r\x05AB") == ["\x01\x03\x02\r\x05AB"]


def test_an_overlong_line_is_searched_across_its_parts():
    log = Log(b"x" * (MAX_LINE_BYTES - 2) + b"panic" + b"y" * 20_000 + b"\n", 30_000)
    assert [entry.seq for entry in log.paged(contains="panic")] == [1]
    assert log.paged(regex=Pattern("^y|x$")) == []
