"""The protocol's TLS, on any stream. asyncio's own runs only on its sockets."""

import asyncio
import ssl
from typing import Self

_READ_BYTES = 16 * 1024  # The most that a record holds.


def pinning_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # Pinned instead.
    return context


class Tls(asyncio.Protocol):
    def __init__(self, stream: asyncio.Transport) -> None:
        self.stream = stream
        self.reader = asyncio.Protocol()
        """Gets the plain bytes, and the end."""
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._ssl = pinning_context().wrap_bio(self._incoming, self._outgoing)
        self._handshake: asyncio.Future[Exception | None] = asyncio.Future()

    @classmethod
    async def start(cls, stream: asyncio.Transport) -> Self:
        tls = cls(stream)
        stream.set_protocol(tls)
        try:
            if not stream.is_closing():
                tls.data_received(b"")
                if error := await tls._handshake:
                    raise error
            if stream.is_closing():
                raise ConnectionResetError
        except BaseException:
            stream.abort()
            raise
        return tls

    @property
    def certificate(self) -> bytes:
        return self._ssl.getpeercert(binary_form=True) or b""

    def write(self, data: bytes) -> None:
        if not self.stream.is_closing():
            self._ssl.write(data)
            self._send()

    def data_received(self, data: bytes) -> None:
        self._incoming.write(data)
        try:
            if not self._handshake.done():
                self._ssl.do_handshake()
                self._handshake.set_result(None)
            while self._incoming.pending:  # OpenSSL takes no more than the record that it returns.
                if not (plain := self._ssl.read(_READ_BYTES)):
                    self._fail(None)
                    break
                self.reader.data_received(plain)
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            self._fail(error)
        self._send()

    def connection_lost(self, exc: Exception | None) -> None:
        if not self._handshake.done():
            self._handshake.set_result(exc or ConnectionResetError())
        reader, self.reader = self.reader, asyncio.Protocol()
        reader.connection_lost(exc)

    def _fail(self, error: Exception | None) -> None:
        self.stream.abort()
        self.connection_lost(error)

    def _send(self) -> None:
        if self._outgoing.pending and not self.stream.is_closing():
            self.stream.write(self._outgoing.read())
