"""Read the TOML that users write, and find the line on which something stands."""

import itertools
import re
import tomllib
from pathlib import Path
from typing import Any, Self

import msgspec

from serial_hub.errors import Invalid, Unsupported, kind_of
from serial_hub.files.json_text import parse_float

MAX_FILE_BYTES = 1024 * 1024


class TomlFile(msgspec.Struct, frozen=True):
    path: Path
    text: str
    tables: dict[str, Any]

    @classmethod
    def read(cls, path: Path, format_version: int) -> Self:
        text = ""
        try:
            with path.open(encoding="utf-8-sig") as file:
                text = file.read(MAX_FILE_BYTES + 1)
            if len(text) > MAX_FILE_BYTES:
                raise Invalid(
                    f"{path} is over {MAX_FILE_BYTES} bytes, the limit; is it the right file?"
                )
            tables = tomllib.loads(text, parse_float=parse_float)
        except OSError as error:
            raise kind_of(error)(f"cannot read {path}: {error.strerror}") from None
        except UnicodeError:
            raise Invalid(f"{path} is not UTF-8 text; save it as UTF-8") from None
        except (ValueError, RecursionError) as error:
            hint = "; retype its non-breaking spaces" if "\xa0" in text else ""
            raise Invalid(f"{path} is not valid TOML: {error}{hint}") from None
        if isinstance(found := tables.get("format", format_version), str):
            raise Invalid(f"{path} has text as its format; write format = {format_version}")
        if found != format_version:
            raise Unsupported(f"{path} has format {found!r}; this release reads {format_version}")
        return cls(path, text, tables)

    def place(self, *keys: str, index: int = 0) -> str:
        """The path, and the line of a table or a dotted key. The parser does not say."""
        dotted = r"[\"' ]*\.[\"' ]*".join(map(re.escape, keys))
        every = re.finditer(rf"^[ \t\[]*{dotted}[\"' \t]*[\]=.]", self.text, re.MULTILINE)
        if found := next(itertools.islice(every, index, None), None):
            return f"{self.path}:{len(self.text[: found.end()].splitlines())}"
        return str(self.path)
