"""Read a command line by the declarations of `commands.py`. Nothing is run here.

Options may stand among the arguments, until `--`. One that has a value takes the next word,
whatever that starts with. argparse would refuse `--match --More--`, and Typer takes longer to
import than a short command takes to run.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, get_args

from serial_hub.cli.commands import REQUIRED, Command, Group, Parameter
from serial_hub.errors import nearest

HELP_OPTIONS = ("--help", "-h")
COMPLETION_OPTIONS = {
    "--install-completion": "Set up completion for this shell.",
    "--show-completion": "Print the script that does it.",
}


class UsageError(Exception):
    pass


class HelpWanted(Exception):
    def __init__(self, path: list[str]) -> None:
        self.path = path
        """The names that lead to the command."""


class Step(NamedTuple):
    path: list[str]
    command: Command
    arguments: dict[str, Any]


def parse(command: Command, words: list[str]) -> list[Step]:
    """Each group that the words lead through, and last the command, if they name one."""
    path: list[str] = []
    levels: list[_CommandWords] = []
    given: dict[Parameter, Any] = {}
    inherited = [each for each in command.parameters if each.usage.everywhere]
    while True:
        try:
            levels.append(level := _CommandWords(path, command, words, inherited, given))
            is_final = any(each.usage.final for each in given)
            if is_final or not (isinstance(command, Group) and level.operands):
                return [each.step() for each in levels]
            name, *words = level.operands
            if name not in (names := list(command.names())):
                raise UsageError(f"there is no command {name[:80]!r}; {nearest(name, names)}")
        except UsageError as error:
            advice = f"See '{' '.join(['serial-hub', *path])} --help'."
            raise UsageError(f"{error}{'' if str(error).endswith('?') else '.'} {advice}") from None
        path, command = [*path, name], command.find(name)


class _CommandWords:
    """The options and operands of one command. A group's options end at its subcommand's name."""

    def __init__(
        self,
        path: list[str],
        command: Command,
        words: list[str],
        inherited: list[Parameter],
        given: dict[Parameter, Any],
    ) -> None:
        self.operands: list[str] = []
        """The words that are neither options nor their values."""
        self._path, self._command = path, command
        self._after_dashes: list[str] | None = None
        self._given = given
        # A flag that is written as `--echo/--no-echo` is false by its second name.
        self._options = {
            name: (parameter, place == 0)
            for parameter in (*inherited, *command.parameters)
            if parameter.usage.is_option
            for names in parameter.names
            for place, name in enumerate(names.split("/"))
        }
        rest = iter(words)
        for word in rest:
            if word == "--":
                self._after_dashes = list(rest)
            elif word.startswith("--"):
                name, equals, value = word.partition("=")
                self._take_option(name, value if equals else None, rest)
            elif word.startswith("-") and word != "-":
                self._take_letters(word[1:], rest)
            else:
                self.operands += [word, *rest] if isinstance(command, Group) else [word]
        self._take_operands()

    def step(self) -> Step:
        """What was not given is left to the defaults of the command's function."""
        arguments: dict[str, Any] = {}
        for parameter in self._command.parameters:
            place = arguments.setdefault(parameter.group, {}) if parameter.group else arguments
            if parameter in self._given:
                place[parameter.name] = self._given[parameter]
            elif parameter.default is REQUIRED:
                raise UsageError(f"{_label(parameter)} is missing")
        return Step(self._path, self._command, arguments)

    def _take_letters(self, letters: str, rest: Iterator[str]) -> None:
        """Such as -f, -n3 or -fn 3."""
        while letters:
            name, letters = f"-{letters[0]}", letters[1:]
            if self._option(name)[0].kind is not bool:
                self._take_option(name, letters or None, rest)
                return
            self._take_option(name, None, rest)

    def _take_option(self, name: str, text: str | None, rest: Iterator[str]) -> None:
        parameter, flag = self._option(name)
        if parameter.kind is bool:
            if text is not None:
                raise UsageError(f"{name} takes no value")
            self._given[parameter] = flag
        elif text is None and (text := next(rest, None)) is None:
            raise UsageError(f"{name} needs a value")
        elif parameter.is_list:
            self._given.setdefault(parameter, []).append(_value(parameter, name, text))
        else:
            self._given[parameter] = _value(parameter, name, text)

    def _option(self, name: str) -> tuple[Parameter, bool]:
        if name in HELP_OPTIONS:
            raise HelpWanted(self._path)
        if name not in self._options:
            long_names = [each for each in (*self._options, "--help") if each.startswith("--")]
            advice = nearest(name, long_names)
            takes_arguments = not all(each.usage.is_option for each in self._command.parameters)
            if takes_arguments and not advice.endswith("?"):
                advice = "put -- before arguments that start with -"
            raise UsageError(f"there is no option {name[:80]}; {advice}")
        return self._options[name]

    def _take_operands(self) -> None:
        positional = [each for each in self._command.parameters if not each.usage.is_option]
        if not (positional and positional[-1].usage.after_dashes):
            self.operands += self._after_dashes or []
        elif (last := positional.pop()) and self._after_dashes is not None:
            self._given[last] = self._after_dashes
        left = self.operands
        for parameter in positional:
            count = len(left) if parameter.is_list else 1
            if values := [_value(parameter, _label(parameter), text) for text in left[:count]]:
                self._given[parameter] = values if parameter.is_list else values[0]
            left = left[count:]
        if left and not isinstance(self._command, Group):
            raise UsageError(
                f"{left[0][:80]!r} is one argument too many; put quotes around text with spaces"
            )


def _label(parameter: Parameter) -> str:
    return parameter.names[0] if parameter.usage.is_option else str(parameter.usage.value)


def _value(parameter: Parameter, label: str, text: str) -> object:
    if choices := get_args(parameter.kind):
        if text.lower() not in choices:
            raise UsageError(f"{label} cannot be {text[:80]!r}; use one of: {', '.join(choices)}")
        return text.lower()
    if parameter.kind is not int:
        return parameter.kind(text)
    try:
        number = int(text)
    except ValueError:
        raise UsageError(f"{label} takes a whole number in digits, not {text[:80]!r}") from None
    if (least := parameter.usage.min) is not None and number < least:
        raise UsageError(f"{label} is at least {least}")
    if (most := parameter.usage.max) is not None and number > most:
        raise UsageError(f"{label} is at most {most}")
    return number
