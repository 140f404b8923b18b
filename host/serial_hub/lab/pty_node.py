"""A node that is a pseudo-terminal. Each plugging makes a new one."""

import asyncio
import contextlib
import os
import struct
import sys

from serial_hub.errors import Unsupported
from serial_hub.files.link_file import LinkFile
from serial_hub.lab.node import BUFFER_BYTES, Node

_READ_BYTES = 4096
# In packet mode, each read of the master starts with a status byte. <sys/ioctl.h> names this bit
# TIOCPKT_FLUSHREAD.
_INPUT_FLUSHED = 1


class PtyNode(Node):
    link: LinkFile | None = None
    _unread: bytearray
    _freeing: asyncio.Task[None]

    async def _plug(self) -> None:
        self._master, self._slave, path = _open_pty()
        try:
            if self.link:
                self.link.point_to(path)
        except BaseException:
            self._close()
            raise
        self.path, self._unread = path, bytearray()
        if sys.platform != "win32":
            from serial_hub.lab.exclusive_mode import end_when_abandoned

            self._freeing = asyncio.create_task(end_when_abandoned(self._slave, path))
        self._resume_sending()

    def _unplug(self) -> None:
        self._freeing.cancel()
        if self.link:
            self.link.remove()
        self._loop.remove_reader(self._master)
        self._loop.remove_writer(self._master)
        self._record_loss(len(self._unread) + sum(map(len, _drain(self._slave))), "never read")
        unsent = sum(len(packet) - 1 for packet in _drain(self._master))
        self._record_loss(unsent, "unplugged before it was sent")
        self._close()
        self.path = None

    def _close(self) -> None:
        os.close(self._master)
        os.close(self._slave)

    def _resume_sending(self) -> None:
        self._loop.add_reader(self._master, self._read)

    def _read(self) -> None:
        try:
            packet = os.read(self._master, _READ_BYTES)
        except BlockingIOError:
            return
        if packet[0] & _INPUT_FLUSHED:
            # Most programs flush when they open a port, and must not get old bytes after that.
            self._record("flushed")
            self._record_loss(len(self._unread), "flushed")
            self._unread.clear()
        if data := packet[1:]:
            self.send(data)
        if self._is_full:
            self._loop.remove_reader(self._master)

    def _deliver(self, data: bytes) -> None:
        was_waiting, room = bool(self._unread), BUFFER_BYTES - len(self._unread)
        self._unread += data[:room]
        self._record_loss(len(data[room:]), "overflow")
        if not was_waiting:
            self._write()

    def _write(self) -> None:
        with contextlib.suppress(BlockingIOError):
            del self._unread[: os.write(self._master, self._unread)]
        if self._unread:
            self._loop.add_writer(self._master, self._write)
        else:
            self._loop.remove_writer(self._master)


def _open_pty() -> tuple[int, int, str]:
    """The lab keeps the slave open too, so that programs can come and go without a hang-up."""
    if sys.platform == "win32":
        raise Unsupported("Windows has no pseudo-terminals; use the backend tcp or rfc2217")
    import fcntl
    import termios
    import tty

    master, slave = os.openpty()
    tty.setraw(slave)
    fcntl.ioctl(master, termios.TIOCPKT, struct.pack("i", 1))
    for descriptor in (master, slave):
        os.set_blocking(descriptor, False)
    return master, slave, os.ttyname(slave)


def _drain(descriptor: int) -> list[bytes]:
    reads: list[bytes] = []
    with contextlib.suppress(OSError):
        while len(reads) < 64 and (data := os.read(descriptor, _READ_BYTES)):  # A writer may go on.
            reads.append(data)
    return reads
