"""Shell completion. Typer gets a do-nothing copy of each command, built from its declaration."""

import inspect
import sys
from typing import Annotated, Any, NoReturn

import typer

from serial_hub.cli.commands import REQUIRED, Command, Function, Group, Parameter
from serial_hub.cli.parsing import HELP_OPTIONS


def complete(root: Group, words: list[str]) -> NoReturn:
    """Answer a completion option or a shell's request for completions, and exit."""
    _app(root)(words, prog_name="serial-hub")
    sys.exit()


def _app(group: Group) -> typer.Typer:
    app = typer.Typer(
        callback=_stand_in(group),
        context_settings={"help_option_names": list(HELP_OPTIONS)},
    )
    for name in group.names():
        if isinstance(command := group.find(name), Group):
            app.add_typer(_app(command), name=name)
        else:
            app.command(name, hidden=command.hidden)(_stand_in(command))
    return app


def _stand_in(command: Command) -> Function:
    def function(**_: object) -> None:
        pass

    shown = [_for_typer(each) for each in command.parameters if not each.usage.after_dashes]
    function.__doc__ = command.help
    vars(function)["__signature__"] = inspect.Signature(shown)
    return function


def _for_typer(parameter: Parameter) -> inspect.Parameter:
    usage = parameter.usage
    details: dict[str, Any] = {
        "metavar": usage.value,
        "help": usage.help,
        "hidden": usage.hidden,
        "min": usage.min,
        "max": usage.max,
        "autocompletion": usage.complete,
    }
    info = (
        typer.Option(*parameter.names, **details) if usage.is_option else typer.Argument(**details)
    )
    return inspect.Parameter(
        parameter.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if parameter.default is REQUIRED else parameter.default,
        annotation=Annotated[parameter.annotation, info],
    )
