"""Bytes that are added at one end and dropped at the other. No I/O.

A bytearray can do that, but copies all that it holds again and again. With hundreds of streaming
ports, that would stall the event loop.
"""

from collections import deque

PAGE_BYTES = 32 * 1024


class ByteQueue:
    """A byte's index is the number that were added before it, so dropping moves none."""

    def __init__(self) -> None:
        self.start = self.end = 0
        self._pages = deque([bytearray(PAGE_BYTES)])
        self._last_page = self._pages[-1]
        """The next byte goes here."""

    def append(self, data: bytes) -> None:
        at = self.end % PAGE_BYTES
        self.end += len(data)
        while at + len(data) >= PAGE_BYTES:
            self._last_page[at:], data, at = data[: PAGE_BYTES - at], data[PAGE_BYTES - at :], 0
            self._last_page = bytearray(PAGE_BYTES)
            self._pages.append(self._last_page)
        self._last_page[at : at + len(data)] = data

    def drop_before(self, index: int) -> None:
        for _ in range(index // PAGE_BYTES - self.start // PAGE_BYTES):
            self._pages.popleft()
        self.start = index

    def between(self, start: int, end: int) -> bytes:
        """The bytes in that range that have not been dropped."""
        last_page_at = self.end - self.end % PAGE_BYTES
        if self.start <= start < end and last_page_at <= start < self.end:  # The usual case.
            return bytes(self._last_page[start - last_page_at : min(end, self.end) - last_page_at])
        start, end, parts = max(start, self.start), min(end, self.end), []
        while start < end:
            page = self._pages[start // PAGE_BYTES - self.start // PAGE_BYTES]
            at = start % PAGE_BYTES
            parts.append(page[at : at + end - start])
            start += len(parts[-1])
        return b"".join(parts)
