"""Short commands from start to exit, beside a bare interpreter."""

import functools
import json
import statistics
import sys
from collections.abc import Iterator

from bench.borrowed import part
from bench.figures import Figure, at_most, medians, timed
from bench.rig import COMMANDS, Rig

_BARE = "`python -c pass`"
_WORDS = {
    "send": ["send", "sim://board", "version", "--newline", "cr", "--match", "board> "],
    "run": ["run", "sim://board", "--", "version"],
    "status": ["status"],
    "log -n 3": ["log", "-n", "3"],
}


def commands(rig: Rig) -> Iterator[Figure]:
    def serial_hub(*words: str) -> str:
        return rig.run([COMMANDS / "serial-hub", *words])

    def bare() -> str:
        return rig.run([sys.executable, "-c", "pass"])

    rig.callback(serial_hub, "stop")
    rounds = rig.size(5, 1)
    works = {name: functools.partial(serial_hub, *words) for name, words in _WORDS.items()}
    took = medians({**works, _BARE: bare}, rounds)  # The warm-up starts the hub.
    for name in works:
        yield at_most(6, f"`serial-hub {name}`, hub running", took[name], _BARE, took[_BARE])

    first_s, bare_s = [], []
    for _ in range(rounds):
        serial_hub("stop")
        bare_s.append(timed(bare))
        first_s.append(timed(works["send"]))
    work = "The first command, which starts the hub"
    yield at_most(25, work, statistics.median(first_s), _BARE, statistics.median(bare_s))

    # What `run` must wait for depends on the shell, and on whether the hub has been listening.
    def run_on(port: str, command: str, work: str) -> Figure:
        run = functools.partial(serial_hub, "run", port, "--", command)
        took = medians({work: run, _BARE: bare}, rounds)
        return at_most(6, f"`serial-hub run` {work}", took[work], _BARE, took[_BARE])

    shell = _dash(rig)
    yield run_on(shell, "echo hello", "in dash")
    for port in (shell, "sim://board"):
        serial_hub("call", "open", json.dumps({"port": port}))
    yield run_on(shell, "echo hello", "in dash, port already open")
    yield run_on("sim://board", "version", "on `sim://board`, port already open")


def _dash(rig: Rig) -> str:
    device = part("device", "Device")(rig.home / "shell", rig.home)
    rig.callback(device.unplug)
    rig.enter_context(part("shells", "on_terminal")(device, ["dash", "-i"], rig.home))
    return str(device.path)
