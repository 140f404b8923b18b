"""After an upgrade, a hub that is in use keeps running the release that started it."""

import json
import sys

from serial_hub import __version__
from support import releases

ADVICE = (
    f"the running hub has version 0.3.0, not {__version__}; run 'serial-hub stop' to change that"
)


def test_what_it_lacks_fails_with_one_line_that_says_what_to_do(own_home, in_terminal, tmp_path):
    release = releases.unpack(releases.RELEASE_0_3_0, tmp_path)
    opening = ["call", "open", '{"endpoint": "sim://board"}']
    own_home.run("-m", "serial_hub", *opening, command=sys.executable, **release)

    # A tool that it lacks, the same in a command that runs an event loop, and an argument
    for line in ("run sim://board -- version", "reserve sim://board", "reset sim://board"):
        failed = own_home.run(*line.split(), check=False)
        assert (failed.returncode, failed.stderr) == (1, f"serial-hub: {ADVICE}\n")
    failed = own_home.run("status", "--json", check=False)
    assert json.loads(failed.stdout) == {"error": ADVICE, "code": "unsupported"}
    terminal = in_terminal("term", "sim://board")
    terminal.shows(f"serial-hub: {ADVICE}")
    assert terminal.wait() == 1
    assert "0.3.0" in own_home.run("send", "sim://board", "version\r", "-m", "> ").stdout

    own_home.run("stop")
    assert __version__ in own_home.run("run", "sim://board", "--", "version").stdout
