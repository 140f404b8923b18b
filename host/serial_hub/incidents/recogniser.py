"""Find boots and crashes in a device's text. No I/O.

A crash starts at a line that a rule matches, and takes the lines that its dump describes, whatever
comes between them. A start in the middle of a line may be a mere mention, so it counts only if a
line of the dump follows.
"""

import re
from collections import deque
from typing import NamedTuple

from serial_hub.incidents.incident import BOOT, Incident, PrintedFrame
from serial_hub.incidents.rules import REPLAYS, BootRule, CrashRule, Dump, Expression, Groups, Rules
from serial_hub.text.lines import after_erasure, shown

LINES_BEFORE = 20
MAX_FRAMES = 32
MAX_TEXT_CHARS = 12_000
MAX_LINE_CHARS = 4096
_MAX_CAUSE_CHARS = 160
_MAX_EARLIER_LINE_CHARS = 200
_LINES_TO_CONFIRM = 4
_LINES_OF_AFTERMATH = 300
_MAX_QUEUED = 64
_MAX_DUMP_PAUSE_MS = 10_000
_MAX_BOOT_STAGE_MS = 60_000
_LINES_TO_REPLAY = 4
_MAX_KERNEL_LINES = 1000
_REGISTERS = ("pc", "lr", "caller")

_LINE_END = re.compile(r"[\r\n]+")
_KERNEL_STAMP = re.compile(r"\[ *(\d{1,9}\.\d{6})\]")
_LINE_IN_WORDS = re.compile(r"""["']?,? (?:at )?line(?: number)?:? ?(?=\d+$)""")
_SYSLOG_TAG = "kernel: ["
# What loggers put before a message. The kernel's and Zephyr's may interrupt a prompt or a line.
_PREFIX = re.compile(
    r"""(?: [^"']*? \[\ *(?P<seconds>\d{1,9}\.\d{6})\] (?:\[\ *[CT]\d+\])?
          | [^"']*? \[(?P<clock>\d{2,6}:\d\d:\d\d\.\d{3}),\d{3}\]
          | [^"']*? (?=<err>\ os:) | <\d> | (?:\w+:~\$\ )? E:
          | [EWI]\ \((?P<ms>\d{1,12})\) | [EWI]\ \([\d:.]+\)
        )? (?:\ ?(?:<\w+>\ )? (?:os|fatal_error):)? [\s\x00-\x1f\ufffd]*""",
    re.VERBOSE,
)


class _Line(NamedTuple):
    text: str
    ts: int
    seq: int


class _Crash:
    """One that is being printed."""

    def __init__(self, incident: Incident, rule: CrashRule, dump: Dump, is_sure: bool) -> None:
        self.incident, self.rule, self.dump, self.is_sure = incident, rule, dump, is_sure
        self.has_ended = self.has_inner_dump = False
        self.last_ts = incident.ts
        self.others: list[str] = []
        """The lines since its last."""
        self.joined = [rule]
        self.queued: list[Groups] = []
        """From the first lines of crashes on other CPUs, whose dumps come after this one."""
        self._registers: dict[str, PrintedFrame] = {}
        self._trace: list[PrintedFrame] = []
        self._has_backtrace = self._has_detail = False

    def is_over(self, line: _Line, more_lines: int = 0) -> bool:
        patience = self.dump.patience + more_lines if self.is_sure else _LINES_TO_CONFIRM
        return len(self.others) >= patience or line.ts - self.last_ts > _MAX_DUMP_PAUSE_MS

    def leads_to(self, rule: CrashRule) -> bool:
        """Whether a line that could start a crash is part of this one, as abort() is of assert."""
        is_new = rule.dump == self.rule.dump and rule not in self.joined
        # Frames before an oops's numbered line are another CPU's. After a BUG they are its own.
        is_complete = self._has_backtrace or (self._trace and self.incident.kind != rule.kind)
        return is_new and self.incident.kind in rule.follows and not is_complete

    def take(self, line: _Line, groups: Groups) -> None:
        incident = self.incident
        if len(incident.text) < MAX_TEXT_CHARS:
            added = "".join(f"{text}\n" for text in (*self.others, line.text))
            incident.text = (incident.text + added)[:MAX_TEXT_CHARS]
        self.others, self.last_ts, incident.last_seq = [], line.ts, line.seq
        first = _first_of(groups)
        incident.elf_sha256 = first.get("elf_sha256", incident.elf_sha256)
        if self.has_inner_dump:  # That describes the handler's own fault.
            return
        if "stack_overflow" in first:
            incident.kind = "stack_overflow"
        cause = first.get("cause") or first.get("stack_overflow") or incident.cause
        cause = self.rule.names.get(cause, cause) or first.get("fallback", "")
        if "detail" in first and not self._has_detail:
            cause, self._has_detail = f"{cause}: {first['detail']}", True
        incident.cause = cause[:_MAX_CAUSE_CHARS]
        incident.place = incident.place or first.get("place", "")[-_MAX_CAUSE_CHARS:]
        incident.place = _LINE_IN_WORDS.sub(":", incident.place)
        self._add_frames(groups, first)

    def take_registers(self, message: str) -> None:
        for expression in self.dump.lines:
            if (found := expression.search(message)) and found[1].get("pc"):
                self.is_sure = True
                self._add_frames(found[1], _first_of(found[1]))

    def _add_frames(self, groups: Groups, first: dict[str, str]) -> None:
        for name in first.keys() & _REGISTERS:
            self._registers.setdefault(name, PrintedFrame(_number(first[name], 16)))
        if first.keys() & {"function", "file"}:
            function, file = (first.get(n, "")[-_MAX_CAUSE_CHARS:] for n in ("function", "file"))
            address, line = _number(first.get("address"), 16), _number(first.get("line"), 10)
            # Linux names the faulting function, and on some CPUs starts the trace with it again.
            if not file and [each.function for each in self._trace] == [function]:
                self._trace.clear()
            self._trace.append(PrintedFrame(address, function or None, file or None, line))
        elif not self._has_backtrace:  # A second one is that of the other core.
            self._has_backtrace = "backtrace" in first
            texts = groups.get("backtrace") or groups.get("address", [])
            self._trace += [PrintedFrame(a) for text in texts if (a := _number(text, 16))]
        step = -1 if self.dump.innermost_last else 1
        self._trace = self._trace[::step][:MAX_FRAMES][::step]
        has_registers = self._registers.keys() - {"caller"}
        registers = [self._registers[name] for name in _REGISTERS if name in self._registers]
        self.incident.frames = self._trace[::step] or (registers if has_registers else [])


class _UnsureBoot(NamedTuple):
    """The next line may show it to be none. The boot before it, and its stage, then go on."""

    incident: Incident
    cancel: Expression
    before: tuple[Incident | None, int | None]


class _Replays:
    """Knows a kernel's line by its timestamp and text, when a command prints it again."""

    def __init__(self) -> None:
        self._lines = deque[str](maxlen=_MAX_KERNEL_LINES)
        self.is_asked_for = False

    def is_repeat(self, text: str) -> bool:
        if not (stamp := _KERNEL_STAMP.search(text)):
            self.is_asked_for |= _asks_for_replay(text)
            return False
        # `dmesg` has no prompt before the timestamp, and may have no caller's id after it.
        line = stamp[1] + _split(text)[0]
        if (self.is_asked_for or _SYSLOG_TAG in text) and line in self._lines:
            return True
        self._lines.append(line)
        return False


class Recogniser:
    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self._unfinished = _Line("", 0, 0)
        self._recent = deque[_Line](maxlen=LINES_BEFORE)
        self._crash: _Crash | None = None
        self._boot: Incident | None = None
        self._boot_stage: int | None = None
        self._went_back: list[BootRule] = []
        """The rules that have lowered this boot's stage. If one does it again, it is a new boot."""
        self._unsure_boot: _UnsureBoot | None = None
        self._replays = _Replays()
        self._found: list[Incident] = []

    @property
    def crash(self) -> Incident | None:
        """The one that has begun, and that `feed` has yet to return. It grows in place."""
        crash = self._crash
        # One that its last line may yet cancel is not known to be a crash.
        is_known = crash and crash.is_sure and not crash.dump.cancel
        return crash.incident if crash and is_known and not crash.has_ended else None

    @property
    def pending(self) -> Incident | None:
        """That crash, or a boot that no line has followed yet."""
        return self._unsure_boot.incident if self._unsure_boot else self.crash

    @property
    def needs_every_line(self) -> bool:
        """If not, lines without any of the rules' `texts` can start nothing."""
        return bool(self._crash or self._unsure_boot)

    def feed(self, text: str, ts: int = 0, seq: int = 0) -> list[Incident]:
        """Take any piece of text as it came, and return the incidents that it completes.

        A boot is returned at its first line, or at the second if that could cancel it. Its later
        stages may still fill in its cause.
        """
        *whole, rest = _LINE_END.split(text)
        for part in whole:
            self._extend(part, ts, seq)
            self._end_line()
        if rest:
            self._extend(rest, ts, seq)
        found, self._found = self._found, []
        return found

    def finish(self) -> list[Incident]:
        """At the end of the text, or at a gap in it, which may hide a boot."""
        self._end_line()
        self._settle_boot("")
        self._close()
        self._boot = self._boot_stage = None
        self._recent.clear()
        return self.feed("")

    def skip(self) -> None:
        """Some lines are left out, in which nothing starts."""
        self._unfinished = _Line("", 0, 0)
        self._recent.clear()

    def _extend(self, text: str, ts: int, seq: int) -> None:
        begun = self._unfinished
        # A crash that interrupts a prompt has its own time, not the prompt's.
        self._unfinished = _Line((begun.text + text)[-MAX_LINE_CHARS:], ts, seq)
        if begun.text and self.rules.may_start_in(begun.text):
            self._unfinished = self._unfinished._replace(ts=begun.ts, seq=begun.seq)

    def _end_line(self) -> None:
        raw, self._unfinished = self._unfinished, _Line("", 0, 0)
        # A shell erases only its prompt before a message, so other text may be left in front.
        if "\x1b[J" in raw.text and self.rules.may_start_in(message := after_erasure(raw.text)):
            raw = raw._replace(text=message)
        if text := shown(raw.text).rstrip():
            line = _Line(text, raw.ts, raw.seq)
            self._settle_boot(text)
            if self._crash and self._crash.is_over(line, _LINES_OF_AFTERMATH):
                self._close()
            elif self._crash and self._crash.is_over(line):
                self._end(self._crash)
            if self._crash or self.rules.may_start_in(text):
                self._read(line)
            self._recent.append(line)

    def _read(self, line: _Line) -> None:
        message, uptime_ms = _split(line.text)
        crash, is_repeat = self._crash, self._replays.is_repeat(line.text)
        if crash and not is_repeat and self._continues(crash, line, message):
            return
        for rule in self.rules.starts:
            if not any(text in line.text for text in rule.texts) or (
                rule.stamped and uptime_ms is None
            ):
                continue
            if not (found := rule.expression.search(message)):
                continue
            is_in_place = found[0] == 0 or not rule.regex.startswith("^")
            groups = found[1] if rule.regex else {"cause": [message]}
            if isinstance(rule, CrashRule):
                is_sure = is_in_place and not rule.confirm
                if is_repeat or self._start_crash(rule, line, groups, is_sure):
                    return
            elif is_in_place:
                self._start_boot(rule, line, groups if rule.regex else {})
                return
        if crash:
            is_second_line = crash.incident.text.endswith(":\n") and not crash.others
            if crash.dump.cause_follows and is_second_line and not crash.incident.cause:
                crash.take(line, {"cause": [message]})
            else:
                crash.others.append(line.text[:_MAX_EARLIER_LINE_CHARS])

    def _continues(self, crash: _Crash, line: _Line, message: str) -> bool:
        dump = crash.dump
        if dump.aftermath and dump.aftermath.search(message):
            self._end(crash)
            return True
        if crash.has_ended:
            return False
        if dump.cancel and dump.cancel.search(message):
            self._crash = None
            return True
        if crash.is_sure and dump.end and (found := dump.end.search(message)):
            crash.take(line, found[1])
            self._end(crash)
            return True
        if not (crash.is_sure or crash.rule.confirmation.search(message)):
            return False
        for expression in dump.lines:
            if found := expression.search(message):
                crash.is_sure = True
                crash.take(line, found[1])
                return True
        return False

    def _start_crash(self, rule: CrashRule, line: _Line, groups: Groups, is_sure: bool) -> bool:
        if rule.not_after and self._recent and rule.not_after.search(self._recent[-1].text):
            return True
        if (crash := self._crash) and not crash.has_ended:
            if crash.is_sure and crash.incident.kind in rule.within:
                crash.has_inner_dump = True
                crash.take(line, {})
                return True
            is_mention = not (crash.is_sure or crash.rule.regex.startswith("^"))
            if crash.leads_to(rule) and not (is_mention and is_sure):
                crash.joined.append(rule)
                crash.is_sure |= is_sure
                crash.take(line, groups | {"cause": [], "fallback": groups.get("cause", [])})
                return True
            if crash.is_sure and rule.queues and rule.kind == crash.incident.kind:
                crash.queued = [*crash.queued, groups][-_MAX_QUEUED:]
                crash.take(line, {})
                return True
            is_heading = rule.regex.startswith("^") and rule.confirm
            if crash.is_sure and not (is_sure or is_heading or crash.incident.frames):
                return False  # A possible mention must not cut a dump short.
        queued = crash.queued if crash else []
        if queued and rule.kind in rule.follows:
            groups = queued.pop(0)
        self._close()
        before = "".join(f"{each.text[:_MAX_EARLIER_LINE_CHARS]}\n" for each in self._recent)
        incident = Incident(rule.kind, "", line.ts, line.seq, line.seq, text=before)
        incident.uptime_ms = self._uptime_ms(line)
        incident.elf_sha256 = self._boot.elf_sha256 if self._boot else None
        self._crash = crash = _Crash(incident, rule, self.rules.dumps[rule.dump], is_sure)
        crash.queued = queued
        crash.take(line, groups)
        # Some handlers print the registers on the same line.
        if not is_sure and rule.dump and not rule.regex.startswith("^"):
            crash.take_registers(_split(line.text)[0])
        if not rule.dump:
            self._close()
        return True

    def _start_boot(self, rule: BootRule, line: _Line, groups: Groups) -> None:
        boot, stage = self._boot, self._boot_stage
        goes_back = bool(stage and stage > rule.stage)
        is_loop = goes_back and rule in self._went_back
        is_next = stage and (stage < rule.stage or rule.only_joins) and not is_loop
        if not (boot and is_next and line.ts - boot.ts < _MAX_BOOT_STAGE_MS):
            if (rule.only_joins and not is_loop) or self._is_replayed(line):
                return
            self._close()
            self._replays.is_asked_for, self._went_back = False, []
            boot = Incident(BOOT, "", line.ts, line.seq, line.seq)
            if rule.cancel:
                self._unsure_boot = _UnsureBoot(boot, rule.cancel, (self._boot, stage))
            else:
                self._found.append(boot)
            self._boot = boot
        if goes_back and rule.only_joins:
            self._went_back.append(rule)
        self._boot_stage = rule.stage
        for cause in groups.get("cause", [])[:1]:
            boot.cause = boot.cause or rule.names.get(cause, cause)[:_MAX_CAUSE_CHARS]
        boot.elf_sha256 = next(iter(groups.get("elf_sha256", [])), boot.elf_sha256)

    def _settle_boot(self, next_line: str) -> None:
        unsure, self._unsure_boot = self._unsure_boot, None
        if unsure and unsure.cancel.search(_split(next_line)[0]):
            self._boot, self._boot_stage = unsure.before
        elif unsure:
            self._found.append(unsure.incident)

    def _is_replayed(self, boot: _Line) -> bool:
        """Every boot has the same timestamps, so only syslog's tag or the command before tells."""
        before = list(self._recent)[-_LINES_TO_REPLAY:]
        is_asked_for = any(_asks_for_replay(each.text) for each in before)
        return bool(_KERNEL_STAMP.search(boot.text)) and (is_asked_for or _SYSLOG_TAG in boot.text)

    def _uptime_ms(self, line: _Line) -> int | None:
        """By the device's last timestamp since its boot, or else by the time of that boot."""
        boot = self._boot
        for earlier in (line, *reversed(self._recent)):
            if (uptime_ms := _split(earlier.text)[1]) is not None:
                return uptime_ms + max(line.ts - earlier.ts, 0)
            if boot and earlier.seq <= boot.seq:
                break
        return max(line.ts - boot.ts, 0) if boot else None

    def _end(self, crash: _Crash) -> None:
        if crash.is_sure and not crash.has_ended:
            self._found.append(crash.incident)
            self._boot_stage = None
        crash.has_ended = True
        if not crash.dump.aftermath:
            self._crash = None

    def _close(self) -> None:
        if self._crash:
            self._end(self._crash)
        self._crash = None


def _asks_for_replay(text: str) -> bool:
    return any(command in text for command in REPLAYS)


def _first_of(groups: Groups) -> dict[str, str]:
    return {name: texts[0].strip() for name, texts in groups.items() if texts}


def _split(text: str) -> tuple[str, int | None]:
    """A line's message, and the uptime in ms that its prefix gives."""
    prefix = _PREFIX.match(text)
    assert prefix
    uptime_ms = _number(prefix["ms"], 10)
    if stamp := prefix["seconds"] or prefix["clock"]:
        parts = reversed(stamp.split(":"))
        uptime_ms = round(1000 * sum(float(part) * 60**n for n, part in enumerate(parts)))
    return text[prefix.end() :], uptime_ms


def _number(text: str | None, base: int) -> int | None:
    """None also where a user's group took something else."""
    try:
        return int(text[:18], base) if text else None
    except ValueError:
        return None
