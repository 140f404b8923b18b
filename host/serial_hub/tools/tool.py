"""What a tool is: its arguments, their flat schema, and the function that runs it."""

import functools
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Self, TypeVar, get_type_hints

import msgspec
from pydantic import ConfigDict, ValidationError, model_validator

from serial_hub.errors import Invalid, kind_of, nearest
from serial_hub.files.numbers import PlainNumbers
from serial_hub.hub.connection import Client, Connection
from serial_hub.hub.hub import Hub
from serial_hub.operations import base
from serial_hub.operations.base import Fields, Json, Progress, Record

Result = Json

# Likely guesses, for which the name that is spelt most alike would be the wrong advice.
_MEANT = {
    **dict.fromkeys(("timeout", "timeout_ms", "wait_ms"), ("budget_ms", "wait_ms", "timeout_ms")),
    **dict.fromkeys(("command", "text"), ("data", "contains")),
    **dict.fromkeys(("expect", "until"), ("match", "time_to")),
    **dict.fromkeys(("source", "port"), ("port", "connection_id")),
    **dict.fromkeys(("path", "device"), ("port",)),
    **dict.fromkeys(("tail", "last"), ("limit", "count")),
    **dict.fromkeys(("data", "hex"), ("send", "data")),
    "direction": ("dir",),
    "flush": ("start",),
    "size": ("max_bytes",),
    "pattern": ("regex",),
    "query": ("contains",),
    "since": ("time_from",),
}


class Arguments(Fields, PlainNumbers):
    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, str_max_length=16 * 1024 * 1024
    )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        self.require_consistent()
        return self

    @classmethod
    def check(cls, subject: str, given: Mapping[str, Any]) -> Self:
        try:
            # Some clients send null for every argument that they leave out.
            return cls.model_validate({k: v for k, v in given.items() if v is not None})
        except ValidationError as error:
            problems = [cls._explain(problem) for problem in error.errors()[:8]]
            raise Invalid(f"{subject}: {'; '.join(problems)}") from None

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> str:
        """Never repeats the value, which may be a secret."""
        name = ".".join(map(str, problem["loc"]))[:80]
        if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            meant = [each for each in _MEANT.get(name, ()) if each in cls.model_fields]
            advice = f"did you mean '{meant[0]}'?" if meant else nearest(name, cls.model_fields)
            return f"unknown argument '{name}', {advice}"
        if problem["type"] in ("model_type", "dataclass_type"):
            return f"'{name}' should be an object"
        if problem["type"] == "missing":
            return f"'{name}' is required"
        message: str = problem["msg"].removeprefix("Value error, ")
        return f"'{name}' {message.removeprefix('Input ')}" if name else message


class OnConnection(base.OnConnection, Arguments):
    pass


class Call(msgspec.Struct, frozen=True):
    hub: Hub
    client: Client
    progress: Progress
    bounded: bool
    """The result goes to an agent, and so must keep to MAX_RESULT_BYTES."""
    named_connection: Connection | None = None
    """Set for an operation `OnConnection`, which runs while it holds that connection's turn."""

    @property
    def connection(self) -> Connection:
        assert self.named_connection
        return self.named_connection


A = TypeVar("A", bound=Fields)


class Tool(msgspec.Struct, frozen=True, dict=True):
    name: str
    description: str
    declared: type[Fields]
    function: Callable[[Call, Any], Awaitable[Record | Result]]
    read_only: bool
    destructive: bool
    like: type[Fields] | None
    unlisted: tuple[str, ...]

    @functools.cached_property
    def arguments(self) -> type[Arguments]:
        """The model that checks them. Making one for every tool would slow the hub's start."""
        if issubclass(self.declared, Arguments):
            return self.declared
        return type(self.declared.__name__, (self.declared, Arguments), {"__module__": __name__})

    async def run(
        self,
        hub: Hub,
        client: Client,
        given: Mapping[str, Any],
        progress: Progress = lambda done, total, message: None,
        may_start: Callable[[], Awaitable[None]] | None = None,
        *,
        bounded: bool = False,
    ) -> Result:
        arguments = self.arguments.check(self.name, given)
        if arguments.unbounded and not bounded:
            lifted = {k: v for k, v in arguments.unbounded.items() if given.get(k) is None}
            arguments = arguments.model_copy(update=lifted)
        try:
            if not isinstance(arguments, base.OnConnection):
                if may_start:
                    await may_start()
                return plain(await self.function(Call(hub, client, progress, bounded), arguments))
            connection = hub.connection(client, arguments.connection_id)
            interruption = connection.port.next_interruption
            async with connection.turn:
                if self.destructive and interruption.done():
                    raise connection.port.interrupted()
                if may_start:
                    await may_start()
                hub.connection(client, connection.id)  # It may have closed in the meantime.
                call = Call(hub, client, progress, bounded, connection)
                result = await self.function(call, arguments)
            return {"connection_id": connection.id, **plain(result)}
        except OSError as error:
            place = f" {error.filename}" if error.filename else ""
            raise kind_of(error)(
                f"{self.name} cannot use{place}: {error.strerror or error}"
            ) from None

    def input_schema(self) -> dict[str, Any]:
        """One type a field, because some clients drop tools whose schemas have unions or $ref."""
        schema = self.arguments.model_json_schema()
        flat = _flatten(schema, schema.get("$defs", {}))
        flat.pop("description", None)
        for name in get_type_hints(self.like) if self.like else ():
            flat["properties"].get(name, {}).pop("description", None)
        for name in self.unlisted:
            del flat["properties"][name]
        return flat


def tool(
    *,
    read_only: bool = False,
    destructive: bool = False,
    like: type[Fields] | None = None,
    unlisted: tuple[str, ...] = (),
) -> Callable[[Callable[[Call, A], Awaitable[Record | Result]]], Tool]:
    """Make a tool of a function. Agents are told its docstring, or else its operation's.

    Schemas use up an agent's context. So the arguments of `like`, which another tool describes,
    get no description here, and the `unlisted` ones are left out.
    """

    def make(function: Callable[[Call, A], Awaitable[Record | Result]]) -> Tool:
        arguments = get_type_hints(function)["arguments"]
        about = next(each.__doc__ for each in (function, *arguments.__mro__) if each.__doc__)
        name = function.__name__.removesuffix("_")
        about = " ".join(about.split())
        return Tool(name, about, arguments, function, read_only, destructive, like, unlisted)

    return make


def plain(result: Record | Result) -> Result:
    fields: Result = (
        result if isinstance(result, dict) else msgspec.to_builtins(result, enc_hook=str)
    )
    return fields


def _flatten(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    if "anyOf" in schema:
        (chosen,) = (option for option in schema["anyOf"] if option.get("type") != "null")
        rest = {key: value for key, value in schema.items() if key != "anyOf"}
        return _flatten(chosen | rest, definitions)
    if "$ref" in schema:
        return _flatten(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    # Bounds are enforced with a clear message; spelling them out would only spend tokens.
    kept = ("type", "enum", "description", "default", "required")
    flat = {key: schema[key] for key in kept if schema.get(key) is not None}
    if flat.get("default") is False:  # A flag is assumed to be off by default.
        del flat["default"]
    if "properties" in schema:
        fields = schema["properties"].items()
        flat["properties"] = {name: _flatten(field, definitions) for name, field in fields}
    if "items" in schema:
        flat["items"] = _flatten(schema["items"], definitions)
    return flat
