"""What an operation is made of."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from types import GenericAlias
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, TypeVar, dataclass_transform, get_origin

import msgspec

MAX_WAIT_MS = 600_000
MAX_RESULT_BYTES = 10 * 1024
"""Over MCP, to protect an agent's context."""

R = TypeVar("R")
Json = dict[str, Any]
FilePath = str | os.PathLike[str]
Progress = Callable[[float, float, str], None]
"""Takes how much is done, of how much, and what is going on."""


class Rule:
    """In `Annotated`: an argument's description and checks. Pydantic unpacks it, in the hub."""

    __is_annotated_types_grouped_metadata__ = True

    def __init__(
        self,
        about: str | None = None,
        *,
        sent_as: object = None,
        before: Callable[[Any], object] | None = None,
        after: Callable[[Any], object] | None = None,
        parse: Callable[[Any], object] | None = None,
        **limits: Any,
    ) -> None:
        """`sent_as` is the type in JSON, if Python callers may pass other types too.

        `before` and `after` run around the type's own check, and `parse` replaces that check.
        """
        self._field = {"description": about, **limits}
        self._sent_as, self._before, self._after, self._parse = sent_as, before, after, parse

    def __iter__(self) -> Iterator[object]:
        import pydantic

        from serial_hub.files.documents import FromJson

        if self._sent_as:
            yield pydantic.GetPydanticSchema(lambda _, make: make.generate_schema(self._sent_as))
        if get_origin(self._sent_as) is list:  # Some clients send a list as JSON text.
            yield FromJson
        if self._parse:
            yield pydantic.PlainValidator(self._parse)
            yield pydantic.WithJsonSchema({"type": "string"})
        yield pydantic.Field(**self._field)
        if self._before:
            yield pydantic.BeforeValidator(self._before)
        if self._after:
            yield pydantic.AfterValidator(self._after)


AnyCase = Rule(before=lambda value: value.strip().lower() if isinstance(value, str) else value)
Milliseconds = Annotated[int, Rule(ge=0, le=MAX_WAIT_MS)]


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Fields:
    """Arguments, declared as in a dataclass. Python takes those of `kw_only=False` by position."""

    positional: ClassVar[tuple[str, ...]] = ()
    unbounded: ClassVar[Json] = {}
    """Other defaults, for the callers whose results need not fit an agent's context."""

    def __init_subclass__(cls, kw_only: bool = True) -> None:
        super().__init_subclass__()
        if not kw_only:
            cls.positional = tuple(cls.__annotations__)

    def require_consistent(self) -> None:
        """Raise ValueError for arguments that do not go together."""

    @classmethod
    def from_python(cls, given: Json) -> Json:
        """Turn the arguments of the Python client's method into those that it sends."""
        return given


if TYPE_CHECKING:
    from typing import Generic
else:  # Pydantic would take a real Generic for one of its own generic models.

    class Generic:
        __class_getitem__ = classmethod(GenericAlias)


class Operation(Fields, Generic[R]):
    """Its name in snake case is the tool's, its docstring is what agents are told, and R is its
    result.
    """


class OnConnection:
    """Such calls wait for their turn on the connection. A port's methods pass the id themselves."""

    connection_id: str | None = None


class Reporting(Fields):
    if TYPE_CHECKING:  # The callback stays in the client; the hub has no such argument.
        progress: Progress | None = None


class Paged(Fields):
    cursor: Annotated[str | None, Rule("next_cursor, for what was omitted")] = None


class Record(msgspec.Struct, omit_defaults=True):
    """A result, or a part of one. Fields that have their defaults are left out of the JSON."""


class FromConnection(Record, kw_only=True):
    connection_id: str = ""
    """Filled in for every call `OnConnection`."""


def absolute(path: FilePath) -> str:
    """The hub knows only the working folder that a client had when it connected."""
    return str(Path(path).expanduser().absolute())
