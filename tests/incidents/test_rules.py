"""The rule files: what ours cost, and how a user's are read."""

from pathlib import Path

import pytest

from incidents.recognising import recognised
from serial_hub.errors import Invalid
from serial_hub.files.toml_file import TomlFile
from serial_hub.incidents import rules
from serial_hub.incidents.recogniser import Recogniser
from serial_hub.incidents.rules import load_rules


@pytest.mark.parametrize(
    "line", [":" * 4000 + "- assert failed!", "Oops for " * 450 + "[#x] [#x]"], ids=["esp", "oops"]
)
def test_a_long_line_makes_no_rule_run_out_of_time(line, monkeypatch):
    monkeypatch.setattr(rules, "_MATCH_LIMIT_S", 0.1)
    fresh = rules.Rules([TomlFile.read(Path(rules.__file__).with_suffix(".toml"), rules.FORMAT)])
    assert (Recogniser(fresh).feed(f"{line}\n"), fresh.too_slow()) == ([], [])


def test_everyday_lines_are_passed_over_unread():
    assert not load_rules().may_start_in("DEBUG: INFO: default failed, reset by handler")
    assert len(load_rules().texts) <= 52  # Each is sought in all that devices print.


def test_users_add_rules(tmp_path):
    (tmp_path / "incidents.toml").write_text(
        '[[boot]]\ncontains = "lamp v"\n'
        "[[crash]]\ncontains = 'FATAL'\nregex = 'FATAL (?P<cause>\\w+)'\ndump = 'lamp'\n"
        "[dump.lamp]\nlines = ['at (?P<address>\\w+)']\n"
    )
    boot, crash = recognised("lamp v2\n[3] FATAL heat\nat 1f0\n", rules=load_rules(tmp_path))
    assert (boot.kind, str(crash), crash.addresses) == ("boot", "crash (heat)", [0x1F0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[crash]]\ncontain = 'abc'", "toml:1: unknown name 'contain'; did you mean 'contains'"),
        ("\n[[crash]]\ncontains = 'abc'\nregex = '('", "toml:2: regex .* is not valid"),
        ("[[crash]]\ncontains = 'abc'\ndump = 'zephir'", "did you mean 'zephyr'"),
        ("[[boot]]\nregex = 'abc'", "missing required field `contains`"),
        ("[crash]\ncontains = 'abc'", r"write \[\[crash\]\]"),
        ("[[crash]]\ncontains = 'abc'\nregex = '(?P<casue>.)'", "did you mean 'cause'"),
        ("[[crash]]\ncontains = 'abc'\nkind = 'boot'", "'kind' takes up to 32 letters"),
        ("[[boot]]\ncontains = 'lamp\N{NO-BREAK SPACE}v'", "toml:1: it has a no-break space"),
        ("[dump.mine]\nlines = ['(']", "toml:1: regex .* is not valid"),
    ],
)
def test_a_bad_rule_is_refused_with_its_line(tmp_path, text, message):
    (tmp_path / "incidents.toml").write_text(text, "utf-8")
    with pytest.raises(Invalid, match=message):
        load_rules(tmp_path)
