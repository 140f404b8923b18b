"""Named arguments for `open`, kept in profiles.json."""

import threading
from pathlib import Path
from typing import Any

from serial_hub.errors import NotFound, StorageError, nearest
from serial_hub.files import storage
from serial_hub.files.json_text import parse_json

FORMAT = 1

Profile = dict[str, Any]


class Profiles:
    """Reads the file afresh each time, so that edits by hand count at once. Blocks."""

    _changing = threading.Lock()

    def __init__(self, folder: Path) -> None:
        self.path = folder / "profiles.json"

    def all(self) -> dict[str, Profile]:
        content = self._read()
        if _is_unwrapped(content):
            profiles: object = content
        elif (found := content.get("format", FORMAT)) == FORMAT:
            profiles = content.get("profiles")
        elif isinstance(found, int) and found > FORMAT:
            raise storage.NewerFormatError(
                f"{self.path} has format {found}, from a newer serial-hub; upgrade this one"
            )
        else:
            raise StorageError(f'{self.path} has an unknown format; write "format": {FORMAT}')
        if not isinstance(profiles, dict):
            raise StorageError(f'{self.path} has no "profiles" object; mend or remove it')
        for name, profile in profiles.items():
            if not isinstance(profile, dict):
                raise StorageError(f"{self.path}: profile {name!r} is not an object; mend it")
        return profiles

    def get(self, name: str) -> Profile:
        profiles = self.all()
        if name not in profiles:
            raise NotFound(f"there is no profile {name!r}; {nearest(name, profiles)}")
        return profiles[name]

    def save(self, name: str, profile: Profile) -> None:
        with self._changing:
            self._write(self.all() | {name: profile})

    def delete(self, name: str) -> bool:
        with self._changing:
            profiles = self.all()
            if existed := profiles.pop(name, None) is not None:
                self._write(profiles)
        return existed

    def _read(self) -> dict[str, Any]:
        """Strictly, since people edit it: of two equal names, the next save would lose one."""
        try:
            with storage.open_to_read(self.path) as file:
                text = file.read()
            content = parse_json(text) if text.strip() else {}
        except FileNotFoundError:
            return {}
        except ValueError as error:
            raise StorageError(f"{self.path} {error}") from None
        if not isinstance(content, dict):
            raise StorageError(f"{self.path} does not hold a JSON object; mend or remove it")
        return content

    def _write(self, profiles: dict[str, Profile]) -> None:
        content = self._read()
        kept = {} if _is_unwrapped(content) else content
        storage.save_json(self.path, FORMAT, kept | {"profiles": profiles})


def _is_unwrapped(content: dict[str, Any]) -> bool:
    """serial-hub-mcp 0.1 stored the profiles alone, and one may be named format or profiles."""
    inner = content.get("profiles")
    holds_profiles = isinstance(inner, dict) and any(isinstance(v, dict) for v in inner.values())
    return isinstance(content.get("format", {}), dict) and not holds_profiles
