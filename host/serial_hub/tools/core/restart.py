"""Reset a device or cycle its power, as its bench file says.

An action that has begun runs to its end, and power that was cut comes back, whatever becomes of
the call.
"""

import asyncio
import contextlib
import dataclasses
import subprocess
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from pathlib import Path
from typing import Self

from serial_hub.errors import HubError, TimedOut, Unsupported, kind_of
from serial_hub.hub.cancellation import uncancelled
from serial_hub.hub.connection import Client, Connection
from serial_hub.hub.write_job import WriteJob
from serial_hub.links.base import LineSettings, Outgoing
from serial_hub.text.lines import shown
from serial_hub.text.printable import inert
from serial_hub.tools.bench_file import Action, Power, Reset, users_bench_path
from serial_hub.tools.devices import BenchDevice, Devices
from serial_hub.tools.line_steps import steps_of
from serial_hub.tools.opening import OpenArguments, open_request
from serial_hub.tools.remote_client import RemoteClient
from serial_hub.tools.tool import Call

COMMAND_LIMIT_S = 60
# A hub that is stopping gives up after 25 s, which must leave time to turn the power back on.
_POWER_OFF_LIMIT_AT_STOP_S = 10
_POLL_S = 0.2
_SHOWN_CHARS = 200


class Restart:
    """The action `name`, which is reset or power, of the device on a connection."""

    def __init__(self, call: Call, connection: Connection, device: BenchDevice, name: str) -> None:
        self._call, self._connection, self._device, self._name = call, connection, device, name
        self._config: Reset | Power = getattr(device.config, name)
        self._helpers: dict[str | None, Connection] = {None: connection, device.name: connection}

    @classmethod
    async def find(cls, call: Call, connection: Connection, name: str) -> Self:
        device = await call.hub.kept(Devices).of(call.client, connection)
        if not (device and name in device.config.actions):
            path = device.bench.path if device else users_bench_path(call.client.settings)
            raise Unsupported(
                f"{device.name if device else connection.port.address} has no '{name}' in {path}; "
                "the user can add one there, or reset with dtr, rts or esp"
            )
        return cls(call, connection, device, name)

    @contextlib.asynccontextmanager
    async def running(self, mark_boot: Callable[[], None]) -> AsyncIterator[asyncio.Task[None]]:
        """Enter once the boot log can be read, which may be while a command still runs.

        `mark_boot` is called where that log starts. Gives the rest of the work, which the block's
        end waits for.
        """
        readable: asyncio.Future[None] = asyncio.Future()
        work = asyncio.create_task(self.run(mark_boot, lambda: readable.set_result(None)))
        try:
            async with self._connection.until_closed():
                await asyncio.wait([readable, work], return_when=asyncio.FIRST_COMPLETED)
            if work.done():
                work.result()
            yield work
            await asyncio.shield(work)
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)

    async def run(
        self,
        mark_boot: Callable[[], None] = lambda: None,
        on_readable: Callable[[], None] = lambda: None,
    ) -> None:
        """Return once the port is back."""
        config, port = self._config, self._connection.port
        first, last = (config.off, config.on) if isinstance(config, Power) else (config, config)
        async with self._turn(first, last) as job:
            was_away = bool(port.outage)
            try:
                if isinstance(config, Power):
                    await self._perform("power off", first)
                    await asyncio.sleep(config.off_ms / 1000)
                mark_boot()
                if not config.unplugs:
                    on_readable()
            finally:
                await self._perform("power on" if isinstance(config, Power) else "reset", last)
            if config.unplugs:
                await self._await("go away", lambda: was_away or job.is_interrupted)
                on_readable()
            await self._await("come back", lambda: not port.outage)

    async def run_step(self, step: str) -> None:
        """One action alone: reset, off or on."""
        config = self._config
        action: Action = getattr(config, step) if isinstance(config, Power) else config
        async with self._turn(action):
            await self._perform(step if action is config else f"power {step}", action)

    @contextlib.asynccontextmanager
    async def _turn(self, *actions: Action) -> AsyncIterator[WriteJob]:
        """Have all that the actions need before the first begins."""
        async with contextlib.AsyncExitStack() as held:
            for name in {each.device for each in actions} - self._helpers.keys():
                assert name
                with self._hiding_relay(name):
                    self._helpers[name] = await held.enter_async_context(self._helper(name))
            job, first = self._connection.job(), actions[0]
            is_typed = first.send and self._helpers[first.device] is self._connection
            async with job.turn(self._name, data=first.data if is_typed else None):
                yield job

    @contextlib.asynccontextmanager
    async def _helper(self, name: str) -> AsyncIterator[Connection]:
        """The port of a relay or the like. A test has leased it through its own connection."""
        hub, client, config = self._call.hub, self._call.client, self._device.bench.devices[name]
        is_of_test = self._device.env is not None
        given = config.for_open() if is_of_test else {"port": name}
        request, _ = await open_request(hub, client, OpenArguments.check(name, given))
        port = hub.port_at(request.address)
        own = [each for each in hub.connections.values() if each.owner is client]
        if is_of_test and not config.shared and (leased := [c for c in own if c.port is port]):
            yield leased[0]
            return
        opening = dataclasses.replace(request, settings={}, idle={}) if port else request
        # The relays of devices.toml are the owner's choice. A test's must be within its own reach.
        access = client.access if is_of_test else None
        helper = await hub.open(
            Client(self._connection.name, hub.settings, user=client.user, access=access), opening
        )
        try:
            # A relay that is not shared is held throughout, so that it is free for `on`.
            turn = contextlib.nullcontext() if config.shared else helper.job().turn(self._name)
            async with turn:
                await helper.reconfigure(vars(LineSettings(**request.settings)))
                yield helper
        finally:
            await hub.close(helper)

    async def _perform(self, what: str, action: Action) -> None:
        with self._hiding_relay(action.device):
            await self._perform_openly(what, action)

    @contextlib.contextmanager
    def _hiding_relay(self, name: str | None) -> Iterator[None]:
        """A limited key may use a relay of the owner's devices.toml, but not learn of its port."""
        try:
            yield
        except HubError as error:
            is_owners = name not in (None, self._device.name) and self._device.env is None
            if not (is_owners and self._call.client.access):
                raise
            message = (
                f"the relay for the {self._name} of {self._device.name} cannot be used "
                f"({error.code}); try again later, or ask the hub's owner to run it"
            )
            raise HubError.from_json({"error": message, "code": error.code}) from None

    def _is_power_off_overdue(self) -> bool:
        began_at = self._call.hub.stop_began_at
        return began_at is not None and time.monotonic() - began_at > _POWER_OFF_LIMIT_AT_STOP_S

    async def _perform_openly(self, what: str, action: Action) -> None:
        target = self._helpers[action.device]
        self._connection.note_restart(self._name, what)
        client, bench, env = self._call.client, self._device.bench.path, self._device.env
        if action.command and env is not None and isinstance(client, RemoteClient):
            await uncancelled(asyncio.to_thread(client.files.run, bench, action.command))
        elif action.command:
            give_up = self._is_power_off_overdue if what == "power off" else None
            await uncancelled(
                asyncio.to_thread(run_command, action.command, bench.parent, env, give_up)
            )
        elif action.lines:
            steps = steps_of(action.lines, target.port)
            await uncancelled(target.port.set_lines(steps, target))
        else:
            await uncancelled(_send(target, action.data))

    async def _await(self, what: str, condition: Callable[[], bool]) -> None:
        limit_ms, reader = self._device.config.return_ms, self._connection.reader()
        try:
            async with asyncio.timeout(limit_ms / 1000):
                while not condition():
                    await reader.changed()
        except TimeoutError:
            cause = self._connection.port.outage or "it is still there"
            raise TimedOut(
                f"the port of {self._device.name} did not {what} in {limit_ms} ms: {cause}; "
                f"check its '{self._name}' in {self._device.bench.path}"
            ) from None


async def _send(target: Connection, data: bytes) -> None:
    """In a turn of its own, which goes ahead even on a connection that is closing."""
    job = target.job()
    async with job.turn("write", data=data):
        await job.write(Outgoing(data))


def run_command(
    command: list[str],
    folder: Path,
    env: Mapping[str, str] | None,
    give_up: Callable[[], bool] | None = None,
) -> None:
    """Errors leave out the arguments, which may hold the password of a power switch."""
    program, *arguments = command
    if Path(program).name != program:
        program = str(folder / Path(program).expanduser())
    try:
        process = subprocess.Popen(
            [program, *arguments],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
    except OSError as error:
        raise kind_of(error)(
            f"cannot run {program}: {error.strerror}; install it, or correct the device's action"
        ) from None
    began_at, output = time.monotonic(), None
    with process:
        while output is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                output, _ = process.communicate(timeout=_POLL_S)
            spent_s = time.monotonic() - began_at
            if output is None and (spent_s > COMMAND_LIMIT_S or (give_up and give_up())):
                process.kill()
                raise TimedOut(f"{program} did not end in {spent_s:.0f} s; try it by hand")
    if process.returncode:
        said = inert(shown(output).strip()[-_SHOWN_CHARS:])
        raise HubError(f"{program} ended with exit code {process.returncode}: {said}")
