"""Reword the hub's errors, which name a tool's arguments, to name the command's options.

An argument is known by the name of its parameter, or by any name of its option: `baud_rate` is
`--baud-rate`. Only the places where errors name arguments are touched, so what they quote of a
user's text or file stays as it is.
"""

import re

from serial_hub.cli.commands import Command
from serial_hub.errors import HubError

_TOOL = re.compile(r"[a-z_]+: ")
# Such as 'timeout_ms' should…, or 'images.0.offset' should…
_SUBJECT = re.compile(r"(?:^|(?<=; ))'(\w+)(?:\.\d+(?:\.(\w+))?)?'(?= (?:should|is|has|cannot) )")
# Such as "pass match or regex"
_ADVICE = re.compile(r"\b(pass|needs|no use for) (\w+(?:(?:,| or| and) \w+)*)")


def with_option_names(error: HubError, command: Command, words: list[str]) -> HubError:
    labels = _labels(command, words)

    def subject(found: re.Match[str]) -> str:
        if found[1] not in labels:
            return found[0]
        return found[2].upper() if found[2] else labels[found[1]]

    def advice(found: re.Match[str]) -> str:
        names = re.sub(r"\w+", lambda name: labels.get(name[0], name[0]), found[2])
        return f"{found[1]} {names}"

    tool = _TOOL.match(str(error))
    message = str(error)[tool.end() if tool else 0 :]
    reworded = message
    if tool or _SUBJECT.match(message):  # Else its subject is a file, whose keys are no options.
        reworded = _SUBJECT.sub(subject, reworded)
    reworded = _ADVICE.sub(advice, reworded)
    return error if reworded == message else error.reworded(reworded)


def _labels(command: Command, words: list[str]) -> dict[str, str]:
    """Each argument's option as the user typed it, or else by its first name."""
    typed = {word.partition("=")[0] if word.startswith("--") else word[:2] for word in words}
    labels = {}
    for parameter in command.parameters:
        if not parameter.usage.is_option:
            labels[parameter.name] = str(parameter.usage.value).removeprefix("-- ")
            continue
        names = [name for pair in parameter.names for name in pair.split("/")]
        label = next((name for name in names if name in typed), names[0])
        for name in (parameter.name, *names):
            labels[name.removeprefix("--").replace("-", "_")] = label
    return labels
