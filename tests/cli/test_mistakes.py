"""What people type before they have read the manual."""

import pytest

from serial_hub import __version__
from serial_hub.cli.main import ROOT
from serial_hub.cli.rewording import with_option_names
from serial_hub.errors import Invalid


def test_a_nested_command_has_short_help(home):
    assert "--uart" in home.run("bridge", "serve", "-h").stdout


def test_a_build_folder_that_is_not_there_is_named(home):
    assert "build/ does not exist" in home.run("flash", "sim://board", "build/", check=False).stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("send sim://board x --timeout-ms -1", "--timeout-ms should be greater than or equal"),
        ("send sim://board x -b1 --flow=x", "-b should be greater than or equal to 50; --flow "),
        ("send sim://board x -m a --regex b", "pass -m or --regex, not both"),
        ("send sim://board zz -e hex", "DATA is not valid hex"),
        ("reset sim://board --timeout-ms -1", "--timeout-ms should be"),
        ("reset sim://board --lines x", "--lines should be"),
        ("reserve sim://board --for 5", "--for should be a time"),
        ("flash sim://board 3 app.bin", "OFFSET should be a multiple of 4"),
        ("frames sim://board -f fixed", "framing fixed needs --length"),
        ("release --force", "--force ends the reservations of the ports that you name"),
        ('call open {"baud_rate":1}', "open: 'baud_rate' should be"),
    ],
)
def test_an_error_names_what_was_typed(home, line, message):
    assert home.run(*line.split(), check=False).stderr.startswith(f"serial-hub: {message}")


@pytest.mark.parametrize(
    "message",
    [
        "profiles.json: 'parity' should be 'none'; 'baud_rate' should be greater than 49",
        "regex 'timeout_ms' is not valid",
    ],
)
def test_a_files_keys_and_a_users_text_are_not_taken_for_options(message):
    assert str(with_option_names(Invalid(message), ROOT.find("send"), [])) == message


def test_a_log_is_found_by_any_spelling_that_opens_its_port(home):
    home.run("send", "sim://modem", "AT+GMR", "--newline", "cr")
    assert "AT+GMR" in home.run("log", "sim://modem").stdout


def test_version_is_answered_whatever_follows(home):
    assert home.run("--version", "send").stdout == f"serial-hub {__version__}\n"
