"""Write this system's service for the hub, and tell its manager."""

import contextlib
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from serial_hub.cli.console import diagnose, inert
from serial_hub.cli.record import report_paused
from serial_hub.cli.service import managers
from serial_hub.cli.service.managers import Launch, Service
from serial_hub.errors import Conflict, HubError, Invalid, TimedOut, Unsupported
from serial_hub.files import identity, storage
from serial_hub.ipc import locator
from serial_hub.serve.config import Config
from serial_hub.settings import Settings, variable


def install(config: Path | None, *, dry_run: bool) -> None:
    arguments = ["serve", "--replace"]
    if config:
        Config.load(config)
        arguments += ["--config", str(config.absolute())]
    launch = Launch(sys.executable, arguments, lasting_settings())
    for text in (*launch.command, *launch.env.values()):
        if not text.isprintable():
            raise Invalid(f"{text!a} is not printable text, which a service needs; rename it")
    service = _service(launch)
    was_installed = _is_installed(service)
    if dry_run:
        print(service.text, end="")
        diagnose(f"would write that to {service.path}, and run: {_spell(*service.start)}")
        return
    _run(service.probe)
    storage.make_private_dir(storage.state_dir())
    storage.replace_file(service.path, service.text.encode(service.encoding))
    locator.stop_hub()
    if was_installed:
        _remove(service)
    for command in service.start:
        _run(command)
    give_up_at = time.monotonic() + locator.START_LIMIT_S
    while not (joined := locator.connect_if_running("calls")):
        if time.monotonic() > give_up_at:
            raise TimedOut(f"the service is installed, but no hub runs; see {service.diagnostics}")
        time.sleep(0.1)
    joined[0].close()
    print(inert(f"installed {service.path}; the hub is running, and starts {service.starts}"))


def uninstall(*, dry_run: bool) -> None:
    service = _service(Launch(sys.executable, [], {}))
    if not _is_installed(service):
        print("no service is installed")
    elif dry_run:
        print(inert(f"would run {_spell(service.remove)}, and delete {service.path}"))
    else:
        _run(service.probe)
        locator.stop_hub()
        _remove(service)
        service.path.unlink(missing_ok=True)
        print(inert(f"removed {service.path}, and stopped the hub"))
        report_paused()


def _service(launch: Launch) -> Service:
    diagnostics = locator.diagnostics_path()
    if sys.platform == "win32":
        user = "\\".join(filter(None, (os.environ.get("USERDOMAIN"), identity.account())))
        return managers.task_scheduler(launch, user, diagnostics)
    if sys.platform == "darwin":
        return managers.launchd(launch, Path.home(), os.getuid(), diagnostics)
    return managers.systemd(launch, _folder(os.environ.get("XDG_CONFIG_HOME") or "~/.config"))


def lasting_settings() -> dict[str, str]:
    """For a service or a forced command, which inherits neither this shell nor its folder."""
    settings = Settings.from_env(os.environ, Path.cwd())
    env = {}
    for name, value in sorted(os.environ.items()):
        # The hub serves no HTTP itself, and the token is not to be stored.
        is_ours = name.startswith(storage.ENV_PREFIX) and not name.startswith(variable("http"))
        if value.strip() and (is_ours or name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME")):
            env[name] = str(_folder(value.strip())) if name.endswith(("_DIR", "_HOME")) else value
    if settings.allow_dirs:
        env[variable("allow_dirs")] = os.pathsep.join(map(str, settings.allow_dirs))
    return env


def _folder(text: str) -> Path:
    return Path(text).expanduser().absolute()


def _is_installed(service: Service) -> bool:
    if not service.path.exists():
        return False
    if managers.MARK not in service.path.read_text(service.encoding, errors="replace"):
        raise Conflict(f"{service.path} was not written by this command; move it away first")
    return True


def _remove(service: Service) -> None:
    # The manager answered the probe, so a failure means that it has no such service.
    with contextlib.suppress(HubError):
        _run(service.remove)


def _run(command: Sequence[str]) -> None:
    try:
        done = subprocess.run(command, capture_output=True, errors="replace", check=False)
    except FileNotFoundError:
        raise Unsupported(
            f"this system has no {command[0]}; have its own service manager run 'serial-hub serve'"
        ) from None
    if done.returncode:
        cause = " ".join(done.stderr.split()) or f"exit status {done.returncode}"
        raise HubError(
            f"{_spell(command)} failed: {cause}; run this in a login session of your own"
        )


def _spell(*commands: Sequence[str]) -> str:
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return " && ".join(join(command) for command in commands)
