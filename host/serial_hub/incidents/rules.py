"""Read the rules that say how boots and crashes look: ours in rules.toml, and a user's own."""

import functools
import hashlib
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import msgspec

from serial_hub.errors import HubError, Invalid, nearest
from serial_hub.files.toml_file import TomlFile
from serial_hub.incidents.incident import BOOT
from serial_hub.logs.prefilter import finder
from serial_hub.text.patterns import Pattern, compiled

if TYPE_CHECKING:
    import regex

FORMAT = 1
USER_FILE_NAME = "incidents.toml"
MAX_RULES = 200
REPLAYS = ("dmesg", "/proc/kmsg", "/pstore", "-ramoops")
"""Texts that mark a command which prints a kernel's boot and its crashes again."""
_MATCH_LIMIT_S = 0.25
_MAX_TIMEOUTS = 3
_TOP_LEVEL = ("format", "boot", "crash", "dump")
_GROUPS = (
    *("cause", "detail", "fallback", "stack_overflow", "place", "elf_sha256"),
    *("address", "function", "file", "line", "backtrace", "pc", "lr", "caller"),
)

Groups = dict[str, list[str]]
_Text = Annotated[str, msgspec.Meta(min_length=3, max_length=200)]
T = TypeVar("T", bound=msgspec.Struct)


class Expression:
    def __init__(self, text: str) -> None:
        self.text = text
        self.timeouts = 0

    @functools.cached_property
    def _compiled(self) -> "regex.Pattern[str]":
        """Only when it is needed: all of ours would delay a hub's first `open` by 50 ms."""
        return compiled(self.text)

    def search(self, line: str) -> tuple[int, Groups] | None:
        """Where the match starts, and all that each named group took."""
        if self.timeouts >= _MAX_TIMEOUTS:
            return None
        try:
            found = self._compiled.search(line, timeout=_MATCH_LIMIT_S, concurrent=False)
        except TimeoutError:
            self.timeouts += 1
            return None
        return (found.start(), found.capturesdict()) if found else None


class Rule(msgspec.Struct, kw_only=True, dict=True):
    contains: _Text | Annotated[list[_Text], msgspec.Meta(min_length=1)]
    regex: str = ""
    names: dict[str, str] = {}
    stamped: bool = False

    @functools.cached_property
    def texts(self) -> list[str]:
        return [self.contains] if isinstance(self.contains, str) else self.contains

    @functools.cached_property
    def expression(self) -> Expression:
        """Without its `^`, because a crash may interrupt a line."""
        return Expression(self.regex.removeprefix("^"))


class BootRule(Rule, kw_only=True):
    stage: int = 1
    only_joins: bool = False
    cancel: Expression | None = None


class CrashRule(Rule, kw_only=True):
    kind: str = "crash"
    dump: str = ""
    confirm: bool | str = False
    follows: list[str] = []
    within: list[str] = []
    not_after: Expression | None = None
    queues: bool = False

    def __post_init__(self) -> None:
        if self.kind == BOOT or not re.fullmatch(r"[\w -]{1,32}", self.kind):
            raise ValueError("'kind' takes up to 32 letters, digits, spaces, _ and -, but not boot")

    @functools.cached_property
    def confirmation(self) -> Expression:
        """For the lines of its dump that show an unsure start to be a crash."""
        return Expression(self.confirm if isinstance(self.confirm, str) else "")


class Dump(msgspec.Struct, kw_only=True, dict=True):
    """The lines that come after the first of a crash."""

    lines: list[Expression] = []
    end: Expression | None = None
    cancel: Expression | None = None
    aftermath: Expression | None = None
    patience: Annotated[int, msgspec.Meta(ge=0, le=1000)] = 12
    innermost_last: bool = False
    cause_follows: bool = False


class Rules:
    def __init__(self, files: list[TomlFile]) -> None:
        """The first file is ours. The rules of later ones are tried before its."""
        self.starts: list[BootRule | CrashRule] = []
        self.dumps = {"": Dump(patience=0)}
        for file in files:
            self._add(file, is_ours=file is files[0])
        self.digest = hashlib.sha256("".join(file.text for file in files).encode()).hexdigest()[:16]
        self.texts = sorted({*REPLAYS, *(text for rule in self.starts for text in rule.texts)})
        """The first line of every incident, and the command for a replay, has one of these."""
        self._encoded_texts = tuple(map(str.encode, self.texts))

    def may_start_in(self, text: str) -> bool:
        return finder(self._encoded_texts)(text.encode())

    def too_slow(self) -> list[str]:
        """The expressions that ran out of time, and so may have missed a line."""
        tables = [*self.starts, *self.dumps.values()]
        return [each.text for table in tables for each in _expressions(table) if each.timeouts]

    def _add(self, file: TomlFile, is_ours: bool) -> None:
        for name in file.tables.keys() - _TOP_LEVEL:
            raise Invalid(f"{file.place(name)}: unknown name {name!r}; {nearest(name, _TOP_LEVEL)}")
        if not isinstance(dumps := file.tables.get("dump", {}), dict):
            raise Invalid(f"{file.place('dump')}: write a name, as in [dump.mine]")
        for name, table in dumps.items():
            place = str(file.path) if is_ours else file.place("dump", name)
            self.dumps[name] = _checked(Dump, table, place, is_ours)
        added: list[BootRule | CrashRule] = []
        for name, kind in (("boot", BootRule), ("crash", CrashRule)):
            tables = file.tables.get(name, [])
            if not isinstance(tables, list) or len(tables) > MAX_RULES:
                raise Invalid(
                    f"{file.place(name)}: write [[{name}]] above each of at most {MAX_RULES} rules"
                )
            for index, table in enumerate(tables):
                place = str(file.path) if is_ours else file.place(name, index=index)
                rule = _checked(kind, table, place, is_ours)
                assert isinstance(rule, BootRule | CrashRule)
                if isinstance(rule, CrashRule) and rule.dump not in self.dumps:
                    raise Invalid(
                        f"{place}: there is no dump {rule.dump!r}; "
                        f"{nearest(rule.dump, filter(None, self.dumps))}"
                    )
                added.append(rule)
        self.starts[:0] = added


def _expressions(table: object) -> list[Expression]:
    if isinstance(table, Dump):
        return [*table.lines, *filter(None, [table.end, table.cancel, table.aftermath])]
    if isinstance(table, BootRule):
        return [table.expression, *filter(None, [table.cancel])]
    if isinstance(table, CrashRule):
        return [table.expression, table.confirmation, *filter(None, [table.not_after])]
    return []


def _checked(kind: type[T], table: Any, place: str, is_ours: bool) -> T:
    try:
        for name in table if isinstance(table, dict) else ():
            if name not in kind.__struct_fields__:
                raise Invalid(f"unknown name {name!r}; {nearest(name, kind.__struct_fields__)}")
        made = msgspec.convert(table, kind, dec_hook=lambda _, text: Expression(str(text)))
        for expression in () if is_ours else _expressions(made):
            Pattern(expression.text)  # For its limits and its messages.
            for name in compiled(expression.text).groupindex.keys() - _GROUPS:
                raise Invalid(f"unknown group {name!r}; {nearest(name, _GROUPS)}")
        if "\N{NO-BREAK SPACE}".encode() in msgspec.json.encode(table):
            raise Invalid("it has a no-break space, as pasted text may; type a plain space")
        return made
    except (HubError, msgspec.ValidationError) as error:
        raise Invalid(f"{place}: {error}") from None


def load_rules(folder: Path | None = None) -> Rules:
    """Ours, and those of the user's file in that folder. The same object until that changes."""
    path = folder / USER_FILE_NAME if folder else None
    if path is None or not path.exists():
        return _load(None, None)
    status = path.stat()
    return _load(path, (status.st_mtime_ns, status.st_size))


@functools.lru_cache(maxsize=4)
def _load(path: Path | None, version: object) -> Rules:
    paths = [Path(__file__).with_suffix(".toml"), *filter(None, [path])]
    return Rules([TomlFile.read(each, FORMAT) for each in paths])
