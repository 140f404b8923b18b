"""The process that a client starts when no hub is running.

It reports on stdout, in one line: `ready`, `locator.ALREADY_RUNNING`, or an error's JSON.
"""

import contextlib
import gc
import json
import os
import sys

from serial_hub.errors import HubError, kind_of
from serial_hub.ipc import locator
from serial_hub.serve.instance import take_hub_lock


def _report(line: str) -> None:
    with contextlib.suppress(OSError):  # That client has gone, but others may be waiting.
        os.write(sys.stdout.fileno(), f"{line}\n".encode(errors="replace"))
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())


def main() -> None:
    try:
        lock = take_hub_lock()
        if lock is None:
            _report(locator.ALREADY_RUNNING)
            return
        # No longer the client's child, so that ending its process tree spares the hub.
        if sys.platform != "win32" and os.fork():
            os._exit(0)
        os.truncate(locator.diagnostics_path(), 0)

        gc.disable()  # What imports make stays for good, so collecting it only wastes time.
        from serial_hub.serve import daemon  # Slow, so only the winner of the lock pays for it.

        gc.freeze()
        gc.enable()
        daemon.run(on_demand=True, on_ready=lambda: _report("ready"))
    except HubError as error:
        _report(json.dumps(error.as_json()))
    except OSError as error:
        _report(json.dumps(kind_of(error)(error).as_json()))


if __name__ == "__main__":
    main()
