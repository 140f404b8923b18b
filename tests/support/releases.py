"""Earlier releases, taken from this clone's history."""

import subprocess

import pytest

from support import firmware

RELEASE_0_3_0 = "0a1f640"


def unpack(commit, folder):
    """Return the variables with which `python -m serial_hub` runs that release."""
    git = ["git", "-c", f"safe.directory={firmware.ROOT}", "-C", firmware.ROOT]
    parts = ["host", "firmware", "CHANGELOG.md"]
    archive = subprocess.run([*git, "archive", commit, *parts], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone does not hold the release: {archive.stderr.decode()}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return {"PYTHONPATH": folder / "host", "CFLAGS": "-O0"}
