"""Declare commands: each is a function, whose annotations say how its parameters are written.

`parsing.py` reads a command line by them, and `help.py` and `completion.py` use them too.
Every command imports this module, so it does without `inspect` and `dataclasses`, which are slow.
"""

import functools
from collections.abc import Callable, Iterable
from types import NoneType, UnionType
from typing import Any, NamedTuple, TypeVar, Union, get_args, get_origin

Function = Callable[..., None]
F = TypeVar("F", bound=Function)

REQUIRED = object()


class Usage(NamedTuple):
    """How a parameter is written, for use in `Annotated`. Made by `option` or `argument`."""

    is_option: bool
    names: tuple[str, ...]
    value: str | None
    """The placeholder that --help shows for the value, such as FILE."""
    help: str
    panel: str | None = None
    min: int | None = None
    max: int | None = None
    complete: Callable[[str], list[str]] | None = None
    hidden: bool = False
    after_dashes: bool = False
    """It takes all that follows `--`, and the other arguments only what comes before."""
    everywhere: bool = False
    """A group's option that may also stand among the words of its commands."""
    final: bool = False
    """A group's option after which no command is read."""


def option(usage: str, help: str, panel: str | None = None, **more: Any) -> Usage:
    """An option, from its names and its value as --help shows them: `--eol -e cr|lf`.

    With no name, it has its parameter's. Choices written here are only completed. The hub checks
    them, so every front end accepts the same.
    """
    names = tuple(word for word in usage.split() if word.startswith("-"))
    value = next((word for word in usage.split() if word not in names), None)
    if value and "|" in value:
        more["complete"] = lambda incomplete: value.split("|")
    return Usage(True, names, value, help, panel, **more)


def argument(value: str, help: str, **more: Any) -> Usage:
    return Usage(False, (), value, help, **more)


class Parameter:
    def __init__(
        self, name: str, annotation: Any, usage: Usage, default: object, group: str | None = None
    ) -> None:
        self.name, self.annotation, self.usage, self.default = name, annotation, usage, default
        self.group = group
        """The function's parameter that gets it, if it is part of an `option_group`."""
        self.names = usage.names or (f"--{name.replace('_', '-')}",)
        if get_origin(annotation) in (Union, UnionType):
            (annotation,) = (each for each in get_args(annotation) if each is not NoneType)
        self.is_list = get_origin(annotation) is list
        self.kind = get_args(annotation)[0] if self.is_list else annotation
        """The type of one value: str, int, bool, Path or a Literal."""


def option_group(group: str, panel: str, **rows: tuple[Any, str, str]) -> Callable[[F], F]:
    """Add options that a command only passes on. Each row is a type, a usage and a help text.

    The command gets those that were given as one dictionary, in its parameter named by `group`.
    """

    def add_to(function: F) -> F:
        vars(function).setdefault("grouped", []).extend(
            Parameter(name, kind, option(usage, help, panel), None, group)
            for name, (kind, usage, help) in rows.items()
        )
        return function

    return add_to


class Command:
    def __init__(self, function: Function, *, hidden: bool = False) -> None:
        self.function, self.hidden = function, hidden
        self.help = function.__doc__

    @functools.cached_property
    def parameters(self) -> list[Parameter]:
        annotations = self.function.__annotations__
        names = [name for name in annotations if name != "return"]
        defaults = dict(zip(names[::-1], (self.function.__defaults__ or ())[::-1], strict=False))
        grouped: list[Parameter] = vars(self.function).get("grouped", [])
        groups = {each.group for each in grouped}
        own = {name: get_args(annotations[name]) for name in names if name not in groups}
        return [
            Parameter(name, kind, usage, defaults.get(name, REQUIRED))
            for name, (kind, usage) in own.items()
        ] + grouped


class Group(Command):
    """Commands under one name. Its own function runs before the one that is chosen."""

    def __init__(self, help: str = "", first: Function = lambda: None) -> None:
        super().__init__(first)
        self.help = help
        self._commands: dict[str, Command] = {}

    def names(self) -> Iterable[str]:
        return self._commands

    def find(self, name: str) -> Command:
        return self._commands[name]

    def command(self, name: str | None = None, *, hidden: bool = False) -> Callable[[F], F]:
        def add(function: F) -> F:
            called = name or function.__name__.replace("_", "-")
            self._commands[called] = Command(function, hidden=hidden)
            return function

        return add

    def group(self, name: str, help: str, first: Function = lambda: None) -> "Group":
        self._commands[name] = group = Group(help, first)
        return group
