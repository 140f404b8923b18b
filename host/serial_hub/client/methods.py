"""Make the client's methods from the operations: their signatures, their JSON and their results."""

import base64
import inspect
import os
import re
from collections.abc import Callable, Coroutine
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar, cast, get_args, get_origin

import msgspec

from serial_hub.errors import Invalid
from serial_hub.operations.base import Json, Operation, absolute
from serial_hub.operations.exchange import regex_text
from serial_hub.operations.logs import epoch_ms, moment_to_send
from serial_hub.operations.payload import Bytes

P = ParamSpec("P")
R = TypeVar("R")


def method(
    definition: Callable[P, Operation[R]],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]:
    """For a class that has `call`. Type checkers take the signature from the operation's fields."""
    operation: Any = definition
    name = re.sub(r"\B(?=[A-Z])", "_", operation.__name__).lower()
    (result,) = (get_args(b)[0] for b in operation.__orig_bases__ if get_origin(b) is Operation)
    owners = reversed(operation.__mro__)
    positional = [field for owner in owners for field in vars(owner).get("positional", ())]
    signature = inspect.Signature(
        [inspect.Parameter(field, inspect.Parameter.POSITIONAL_ONLY) for field in positional]
    )

    async def call(self: Any, /, *arguments: P.args, **keywords: P.kwargs) -> R:
        given = dict(**signature.bind_partial(*arguments).arguments, **keywords)
        fields = await self.call(name, **operation.from_python(given))
        fields["match_sought"] = bool(given.get("match") or given.get("regex"))
        return cast(R, msgspec.convert(fields, result, dec_hook=lambda _, path: Path(path)))

    call.__name__, call.__qualname__, call.__doc__ = name, name, operation.__doc__
    return call


def function_like(definition: Callable[P, object]) -> Callable[[Callable[..., R]], Callable[P, R]]:
    """Give an operation's signature to a function that passes its arguments on."""
    return lambda function: function


def method_like(
    definition: Callable[P, object],
) -> Callable[[Callable[..., R]], Callable[Concatenate[Any, P], R]]:
    return lambda function: function


def as_json(arguments: Json) -> Json:
    """Bytes go as they are, whatever `encoding` says of text."""
    plain = {name: _plain(name, value) for name, value in arguments.items()}
    for name, encoding in (("data", "encoding"), ("match", "match_encoding")):
        if isinstance(plain.get(name), Bytes):
            plain |= {name: base64.b64encode(bytes(plain[name])).decode(), encoding: "base64"}
    return plain


def _plain(name: str, value: Any) -> Any:
    if name in ("regex", "contains") and isinstance(getattr(value, "pattern", value), bytes):
        raise Invalid(f"{name} searches text, not bytes; write it as a str")
    if isinstance(value, re.Pattern):
        if name != "regex":
            raise Invalid(f"{name} is taken literally; pass a pattern as regex")
        return regex_text(value)
    if isinstance(value, datetime | timedelta):
        return moment_to_send(epoch_ms(value))
    return absolute(value) if isinstance(value, os.PathLike) else value
