"""Run a Windows program under Wine, shut off from this computer's network and serial ports.

    python tests_systems/windows/wine.py build/windows/venv/Scripts/python.exe -m pytest ...

Every process ends with this one, because they have a PID namespace of their own.
"""

import fcntl
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import linux_side

WINE = "/usr/lib/wine/wine64"
PREFIX = Path(__file__).resolve().parents[2] / "build/windows/prefix"
EMULATOR_LOCK = Path("/tmp/serial-hub-emulator.lock")
LINUX_PORT = 7000

# Wine makes a COM port of every /dev/ttyS*, so it gets a /dev of its own.
_ISOLATE = """
set -e
PATH=$PATH:/usr/sbin
ip link set lo up
mount -t tmpfs tmpfs "$0"
for node in null zero random urandom; do touch "$0/$node"; mount --bind /dev/$node "$0/$node"; done
mkdir "$0/pts" "$0/shm"
mount -t devpts -o newinstance,ptmxmode=666 devpts "$0/pts"
ln -s pts/ptmx "$0/ptmx"
mount --rbind "$0" /dev
"$@"
"""


def isolate(command):
    devices = PREFIX.with_name("dev")
    devices.mkdir(parents=True, exist_ok=True)
    namespaces = ["--map-root-user", "--net", "--mount-proc", "--pid", "--fork", "--kill-child"]
    inside = [sys.executable, __file__, "--isolated", *command]
    with os.fdopen(os.open(EMULATOR_LOCK, os.O_RDONLY | os.O_CREAT, 0o666)) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        unshare = ["setpriv", "--pdeathsig", "KILL", "unshare", *namespaces]
        return subprocess.call([*unshare, "sh", "-c", _ISOLATE, devices, *inside])


def wine(*command):
    """Python does not start under Wine unless its standard streams are pipes."""
    env = {
        "HOME": str(PREFIX),
        "USER": "ada",
        "LANG": "C.UTF-8",
        "WINEPREFIX": str(PREFIX),
        "WINEDEBUG": os.environ.get("WINEDEBUG", "-all"),
        "WINEDLLOVERRIDES": "mscoree,mshtml,wbemprox,winedbg.exe=;ucrtbase,cfgmgr32=n,b",
        "LINUX_PORT": str(LINUX_PORT),
        "SERIAL_HUB_MCP_MDNS_INTERFACES": "127.0.0.1",
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    # Debian's Wine has no preloader to reserve Windows' fixed pages. A heap at a random address
    # sometimes covers one, and CreateProcess then fails with error 1359.
    fixed_addresses = ["setarch", "--addr-no-randomize"]
    process = subprocess.Popen([*fixed_addresses, WINE, *command], env=env, bufsize=0, **pipes)
    process.stdin.close()
    out = open(sys.stdout.fileno(), "wb", 0, closefd=False)  # noqa: SIM115
    copying = threading.Thread(target=shutil.copyfileobj, args=(process.stdout, out), daemon=True)
    copying.start()
    status = process.wait()
    copying.join(1)  # Wine's own services keep the pipe open.
    return status


def run(command):
    linux_side.start(LINUX_PORT, PREFIX / "dosdevices")
    if not (PREFIX / "ready").exists():
        shutil.rmtree(PREFIX, ignore_errors=True)
        PREFIX.mkdir()
        wine("winecfg", "-v", "win10")
        # Stopping it stores the registry.
        subprocess.run([Path(WINE).with_name("wineserver"), "-k"], env={"WINEPREFIX": PREFIX})
        (PREFIX / "ready").touch()
    return wine(*command)


if __name__ == "__main__":
    sys.exit(run(sys.argv[2:]) if sys.argv[1] == "--isolated" else isolate(sys.argv[1:]))
