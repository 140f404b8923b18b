"""Keep what is typed until Enter, for a device that has no line editor of its own."""

import functools
import os
from collections.abc import Callable
from pathlib import Path

from serial_hub.cli.terminal.display import Display, InputLine
from serial_hub.cli.terminal.line_editor import LineEditor
from serial_hub.hub.secrets.prompts import Prompts
from serial_hub.settings import Settings

_CTRL_C, _CTRL_D = "\x03", "\x04"

Send = Callable[[str, Callable[[], None] | None], None]
"""Takes keys, and what to call once the hub has sent them and found no secret in them."""


class LineMode:
    def __init__(self, display: Display, send: Send) -> None:
        self._display, self._send = display, send
        self._editor = LineEditor()
        self._password_prompt = Settings.from_env(os.environ, Path.cwd()).password_prompt
        self._is_secret = False
        self._last_key = ""

    def press(self, key: str) -> None:
        editor, follows_cr, self._last_key = self._editor, self._last_key == "\r", key
        if not (editor.text and self._is_secret):
            self._is_secret = self._is_asked_for_password()
        if key == "\r" or (key == "\n" and not follows_cr):
            # The hub may know a password prompt that this terminal missed. So the line enters the
            # history only once the hub has said that it is no secret.
            remember = functools.partial(editor.remember, editor.text)
            self._send(f"{editor.text}\r", None if self._is_secret else remember)
            editor.take()
        elif key == _CTRL_C or (key == _CTRL_D and not editor.text):
            editor.take()
            self._send(key, None)
        elif not (editor.press(key) or key == "\n" or key.startswith("\x1b")):
            self._send(key, None)

    def draw(self) -> None:
        editor = self._editor
        self._display.edit(InputLine.of(None, editor.before, editor.after, self._is_secret))

    def _is_asked_for_password(self) -> bool:
        output = self._display.unfinished_line.encode()
        return bool(Prompts(self._password_prompt, "utf-8").secret_part(b"x", output, []))
