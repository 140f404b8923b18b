"""One TCP port on which the page is served. A browser treats each as an origin of its own.

Each page there is a client of the hub, and calls tools as any local client does.
"""

import asyncio
import contextlib
import socket
from collections.abc import Awaitable, Callable

from starlette.websockets import WebSocket, WebSocketDisconnect

from serial_hub.hub.connection import Client
from serial_hub.hub.hub import Hub
from serial_hub.ipc.locator import MAX_MESSAGE_BYTES
from serial_hub.sessions.session import CallsSession
from serial_hub.tools.internal.attached import answer_query, type_keys
from serial_hub.tools.internal.devices import device_actions, restart
from serial_hub.tools.toolsets import places_of_loaded
from serial_hub.web.access import Access, RefusedError
from serial_hub.web.bar import send_lines
from serial_hub.web.bench import has_power
from serial_hub.web.frames import framings, watch_frames
from serial_hub.web.listener import Listener
from serial_hub.web.log_hits import log_hits
from serial_hub.web.log_rows import log_place, log_presets, log_rows
from serial_hub.web.pieces import log_pieces
from serial_hub.web.plot import samples
from serial_hub.web.saving import save_on, start_saving
from serial_hub.web.sifting import sift_text
from serial_hub.web.sources import last_settings, log_sources
from serial_hub.web.watch import watch

# A page's connections outlast it by this long, so that a reload closes no port and resets no board.
RELOAD_S = 5.0
_FOR_LOGS = (log_sources, last_settings, log_rows, log_place, log_presets, log_hits, log_pieces)
_FOR_TERMINAL = (type_keys, answer_query, sift_text)
_FOR_PANELS = (send_lines, framings, watch_frames, samples, start_saving, save_on, has_power)


class _PageSession(CallsSession):
    more_tools = places_of_loaded(
        *_FOR_LOGS, *_FOR_PANELS, watch, *_FOR_TERMINAL, device_actions, restart
    )


class Origin:
    def __init__(
        self,
        hub: Hub,
        port: int,
        resume_key: str | None,
        new_client: Callable[[], Client],
        expire: Callable[[int], Awaitable[None]],
    ) -> None:
        """`expire` is given the port, and runs while no page is open."""
        self.access = Access(resume_key)
        self.listener = Listener(port, hub.settings, self._serve)
        self._hub = hub
        self._new_client = new_client
        self._expire = expire
        self._pages = 0
        self._is_open = True
        self._expiry: asyncio.Future[None] | None = None
        self._leaving: dict[asyncio.Task[None], Client] = {}
        # As a client, the listener keeps a hub that was started on demand from exiting.
        self._keeper = Client("web", hub.settings)
        hub.join(self._keeper)
        self.restart_expiry()

    def restart_expiry(self) -> None:
        if self._expiry:
            self._expiry.cancel()
        if self._is_open and not self._pages:
            self._expiry = asyncio.ensure_future(self._expire(self.listener.port))

    async def _serve(self, page: WebSocket) -> None:
        await page.accept()
        with contextlib.suppress(RefusedError, WebSocketDisconnect, ConnectionError):
            await self.access.admit(page)
            client = self._new_client()
            self._hub.join(client)
            self._pages += 1
            self.restart_expiry()
            try:
                await page.send_json(
                    {"name": client.signature(), "resume_key": self.access.resume_key}
                )
                await self._relay(page, client)
            finally:
                client.has_left = True
                leaving = asyncio.create_task(self._leave_later(client))
                self._leaving[leaving] = client
                leaving.add_done_callback(self._leaving.pop)
                self._pages -= 1
                self.restart_expiry()

    async def close(self) -> None:
        self._is_open = False
        self.restart_expiry()
        await self.listener.close()
        await asyncio.gather(*map(self._hub.leave, [*self._leaving.values(), self._keeper]))

    async def _leave_later(self, client: Client) -> None:
        await asyncio.sleep(RELOAD_S)
        await self._hub.leave(client)

    async def _relay(self, page: WebSocket, client: Client) -> None:
        """Each message is a line of ipc/blocking.py."""
        (answers, calls), session_end = [
            await asyncio.open_connection(sock=end, limit=MAX_MESSAGE_BYTES + 2)
            for end in socket.socketpair()
        ]

        async def pass_answers() -> None:
            with contextlib.suppress(WebSocketDisconnect, ConnectionError):
                while line := await answers.readline():
                    await page.send_text(line.decode())
                await page.close()

        serving = asyncio.create_task(_PageSession(self._hub, client, *session_end).serve())
        serving.add_done_callback(lambda _: session_end[1].transport.abort())
        passing = asyncio.create_task(pass_answers())
        try:
            async for message in page.iter_text():
                calls.write(f"{message}\n".encode())
                await calls.drain()
        finally:
            passing.cancel()
            calls.close()
            session_end[1].transport.abort()
            await serving
