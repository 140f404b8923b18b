import base64
import json
import random
import signal

import pytest

from support.waiting import eventually


def numbered(start, end):
    return b"".join(b"line %d\r\n" % n for n in range(start, end))


def test_exports_are_exact_also_for_entries_past_any_page(home, device, agent, tmp_path):
    source = agent.open(port=device.path, baud_rate=4_000_000)["source"]
    received, written = random.Random(2).randbytes(300_000), b"w" * 600_000
    agent.write(data=base64.b64encode(written).decode(), encoding="base64")
    device.send(received)
    agent.await_status(bytes_in=len(received))
    agent.close()

    home.run("log", device.path, "--format", "raw", "-o", tmp_path / "rx.bin")
    assert (tmp_path / "rx.bin").read_bytes() == received
    rows = home.run("log", source, "--format", "jsonl").stdout.splitlines()
    entries = [json.loads(row) for row in rows]
    assert [entry["seq"] for entry in entries] == list(range(1, len(entries) + 1))
    assert [entry["hex"] for entry in entries if entry["dir"] == "tx"] == [written.hex()]
    assert "never overwritten" in home.run("log", "-o", tmp_path / "rx.bin", check=False).stderr


def test_a_search_reads_as_inert_text(home, device, name, source, agent):
    device.send(numbered(0, 9) + b"\x1b[31mpanic\x1b[0m \x1b]52;c;eA==\x07\xc2\x9b\r\nline 9\r\n")
    agent.receive(match="line 9\r\n")
    agent.write(data="one\ntwo\n")
    found = home.run("log", name, "--since", "10m", "--contains", "panic", "-C", "2").stdout
    assert [row.split(" ", 2)[2] for row in found.splitlines()] == [
        "< line 7",
        "< line 8",
        r"< panic \x1b]52;c;eA==\x07\x9b",
        "< line 9",
        r"> ada (agent): one\ntwo",
    ]
    newest = json.loads(home.run("log", source, "--regex", r"e \d", "-n", "2", "--json").stdout)
    assert [entry["line"] for entry in newest["entries"]] == ["line 8", "line 9"]


def test_a_raw_export_reports_its_gaps(home, device, agent):
    device.add_control_lines()
    source = agent.open(port=device.path)["source"]
    device.overrun()
    device.send(b"after\n")
    eventually(lambda: any(entry.get("event") == "gap" for entry in agent.entries(source)))
    done = home.run("log", source, "--format", "raw")
    assert done.stdout == "after\n"
    assert "bytes missing" in done.stderr


def test_following_misses_and_repeats_nothing_and_opens_nothing(home, device, agent):
    source = agent.open(port=device.path)["source"]
    device.send(numbered(0, 100))
    follower = home.spawn("serial-hub", "log", source, "--follow", "--json")
    seen = []

    def read_until(line):
        while not seen or seen[-1]["line"] != line:
            seen.append(json.loads(follower.stdout.readline()))

    for start in range(100, 3000, 100):
        read_until(f"line {start - 100}")
        device.send(numbered(start, start + 100))
    read_until("line 2999")
    agent.close()
    read_until("closed")
    assert f"{source} is closed, so nothing is being logged" in follower.stderr.readline()
    agent.open(port=device.path)
    agent.annotate(text="again")
    read_until("again")
    assert seen == agent.entries(source)
    follower.send_signal(signal.SIGINT)
    assert (follower.wait(), follower.stderr.read()) == (130, "")


def test_a_slow_reader_gets_all_that_was_there_and_is_told_what_was_evicted_later(own_home, device):
    small = {"log_retain_bytes": 1_000_000, "log_part_bytes": 100_000, "log_archive": 0}
    agent = own_home.agent(**small)
    source = agent.open(port=device.path)["source"]
    device.send(numbered(0, 5000))
    agent.receive(match="line 4999\r\n")
    follower = own_home.spawn("serial-hub", "log", source, "--dir", "rx", "--follow", "--json")
    lines = [follower.stdout.readline()]
    device.send(numbered(5000, 30_000))
    eventually(lambda: (agent.log_query(connection_id=source)["earliest_seq"] or 0) > 10_000)
    lines += [follower.stdout.readline() for _ in range(4999)]
    assert [json.loads(line)["line"] for line in lines] == [f"line {n}" for n in range(5000)]
    assert "evicted or cleared" in follower.stderr.readline()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--since", "10"], "--since 10 is not a time"),
        (["--format", "raw"], "one port"),
        (["nowhere"], "there is no log for 'nowhere'"),
    ],
)
def test_mistakes_are_explained(home, arguments, complaint):
    done = home.run("log", *arguments, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert complaint in done.stderr


def test_typed_keys_and_their_echo_read_as_lines(home, device):
    device.echo()
    with home.attach("ada") as person:
        source = person.open(port=device.path)["source"]
        for key in "ls\n":
            person.type_keys(data=key)
            person.receive(match=key)
    rows = [row.split(" ", 2)[2] for row in home.run("log", source).stdout.splitlines()]
    assert [row for row in rows if row[0] != "#"] == ["> ada (term): ls", "< ls"]


def test_ports_merge_into_one_timeline_with_their_lines_whole(home, new_device):
    devices = [new_device() for _ in range(3)]
    for device in devices:
        device.echo()
    with home.attach("ada") as left, home.attach("bob") as right, home.attach("eve") as other:
        people = [left, right, other]
        a, b, _ = (p.open(port=d.path)["source"] for p, d in zip(people, devices, strict=True))

        def type_in_turn():
            for keys in zip("ping\n", "pong\n", "none\n", strict=True):
                for person, key in zip(people, keys, strict=True):
                    person.type_keys(data=key)
                    person.receive(match=key)

        type_in_turn()
        rows = [row.split(" ", 2)[2] for row in home.run("log", b, a, b).stdout.splitlines()]
        assert sorted(row for row in rows if " # " not in row) == sorted(
            [
                f"{a} < ping",
                f"{a} > ada (term): ping",
                f"{b} < pong",
                f"{b} > bob (term): pong",
            ]
        )
        follower = home.spawn("serial-hub", "log", a, b, "--dir", "tx", "--follow", "--json")
        seen = [json.loads(follower.stdout.readline()) for _ in range(10)]
        type_in_turn()
        seen += [json.loads(follower.stdout.readline()) for _ in range(10)]
        follower.terminate()
    assert [entry["ts"] for entry in seen] == sorted(entry["ts"] for entry in seen)
    assert "".join(entry["line"] for entry in seen if entry["conn"] == b) == "pongpong"
