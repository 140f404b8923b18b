"""Which of esptool's requests may be answered before the chip has seen them. No I/O.

Those are blocks and register writes, whose answer says only whether they worked. The answer that
is foreseen is the one that the chip gave when that command first worked. Whatever brings data
back, such as the MD5 of the flash, is always answered by the chip.
"""

import zlib

from serial_hub.flashing.bootloader import FLASH_BLOCKS, STUB_GREETING, Command, Request

# What esptool allows a chip for erasing and writing.
_FLASH_S_PER_BYTE = 40 / 1e6


class Forecast:
    def __init__(self) -> None:
        self._answers: dict[int, bytes | None] = dict.fromkeys((Command.MEM_DATA, *FLASH_BLOCKS))
        """For each command that may be answered early, how the chip says that it worked."""
        self._inflater = zlib.decompressobj()
        self._last = Request(b"")
        self._last_block_bytes = 0

    def answer_to(self, request: Request) -> bytes | None:
        return None if request.command is None else self._answers.get(request.command)

    def learn(self, request: Request, received: bytes) -> None:
        """`received` is all that the chip sent from `request` until esptool's next."""
        # esptool times the register writes that power an ESP32-P4's flash, before the stub runs,
        # and those that restart a chip, after the images. Between the two it reads the flash's ID.
        if STUB_GREETING in received:
            self._answers[Command.WRITE_REG] = None
        elif request.command in (Command.FLASH_BEGIN, Command.FLASH_DEFL_BEGIN):
            self._answers.pop(Command.WRITE_REG, None)
        elif request.command in self._answers and request.status_in(received) == 0:
            self._answers[request.command] = received

    def note(self, request: Request) -> float:
        """Take each request in turn, and return how long the chip may be busy before it answers.

        The stub writes a block after answering it, so that time falls on the next request.
        """
        busy_s = self._last_block_bytes * _FLASH_S_PER_BYTE
        if request.command == Command.FLASH_DEFL_BEGIN:
            self._inflater = zlib.decompressobj()
        if request.command != Command.FLASH_DEFL_DATA:
            self._last_block_bytes = len(request.block)
        elif request.packet != self._last.packet:  # esptool repeats a block that was refused.
            self._last_block_bytes = len(self._inflater.decompress(request.block))
        self._last = request
        return busy_s
