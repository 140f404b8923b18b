"""The verdicts of a macro or a DUT run, with the bytes behind each."""

from serial_hub.reports import markup
from serial_hub.reports.suite import Case, Suite

MAX_BYTES = 2 * 1024 * 1024
MAX_CASE_CHARACTERS = 16 * 1024


def render(run: Suite) -> str:
    shown, room = {}, MAX_BYTES
    for index, case in sorted(enumerate(run.cases), key=lambda each: not each[1].has_failed):
        html = _case(case)
        if (room := room - len(html.encode(errors="replace"))) < 0:
            break
        shown[index] = html
    failed = sum(case.has_failed for case in run.cases)
    omitted = run.omitted + len(run.cases) - len(shown)
    figures = [
        markup.figure("Verdict", _badge("PASS" if run.passed else "FAIL")),
        markup.figure("Passed", sum(case.verdict == "PASS" for case in run.cases)),
        markup.figure("Failed", failed, alarming=bool(failed)),
        markup.figure("Not run", run.not_run),
        markup.figure("Duration", markup.duration(run.elapsed_ms)),
    ]
    return (
        f"<p>Run on {markup.text(run.source or 'simulated replies')} at "
        f"{markup.local_time(run.started_at):%F %T %z}</p>"
        + (f'<p class="warning">{omitted} steps are left out.</p>' if omitted else "")
        + markup.figures(figures)
        + f'<div class="card">{"".join(shown[index] for index in sorted(shown))}</div>'
    )


def _case(case: Case) -> str:
    summary = (
        f"{_badge(case.verdict)}{_clipped(case.name)}"
        f"<small>{markup.duration(case.elapsed_ms)}</small>"
    )
    details = f"<p>{_clipped(case.message)}</p>" if case.message else ""
    if case.evidence:
        details += f"<pre>{_clipped(chr(10).join(case.evidence))}</pre>"
    if not details:
        return f'<div class="case"><header>{summary}</header></div>\n'
    start = '<details class="case" open>' if case.has_failed else '<details class="case">'
    return f"{start}<summary>{summary}</summary>{details}</details>\n"


def _badge(verdict: str) -> str:
    return f'<span class="verdict {verdict}">{verdict}</span>'


def _clipped(text: str) -> str:
    return markup.text(text[:MAX_CASE_CHARACTERS]) + "…" * (len(text) > MAX_CASE_CHARACTERS)
