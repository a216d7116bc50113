"""A report as text, as a picture and as HTML."""

import base64
import io
import shutil
import textwrap
from dataclasses import replace

import matplotlib.style
from jinja2 import Environment, PackageLoader
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from autograder.explain.findings import Finding, Findings
from autograder.explain.wording import counted
from autograder.pages.style import STYLE
from autograder.text import duration, printable

_SHOWN = 0.005
_EXPLAINED = 0.05


def outcome(finding: Finding) -> str:
    """What the fix does to the time and to the training."""
    if finding.speedup is None:
        speed = f"Not timed: {finding.not_tried}." if finding.not_tried else ""
    elif finding.low is None or finding.high is None:
        speed = f"Tried: about {finding.speedup:.1f}x, from too few timings for an interval."
    elif finding.low > 1 and round(finding.low, 2) == round(finding.high, 2):
        speed = f"Tried: it removes nearly all of this time, for a gain of {finding.speedup:.2f}x."
    else:
        verdict = "the whole training gets faster" if finding.low > 1 else "no clear gain"
        interval = f"95% interval {finding.low:.2f} to {finding.high:.2f}"
        speed = f"Tried: {verdict}, {finding.speedup:.2f}x ({interval})."
    if finding.changes:
        return f"What it changes: {finding.changes} {speed}"
    if finding.checked:
        return f"{speed} It leaves the training as it is. Checked: {finding.checked}."
    return speed and f"{speed} It should leave the training as it is, but that was not checked."


def _at_least(report: Findings, share: float) -> list[Finding]:
    return [finding for finding in report.findings if finding.share >= share]


def _footer(report: Findings) -> str:
    sample = f"{counted(report.sampled_steps, 'step')} in {counted(report.sampled_epochs, 'epoch')}"
    return (
        "Each fix starts from your own call of fit. Apply one, and then measure again. "
        f"Sampled {sample}. This report took {duration(report.seconds_spent)}."
    )


def text(report: Findings) -> str:
    width = min(max(shutil.get_terminal_size().columns, 60), 100)

    def wrapped(paragraph: str, first: str = "") -> str:
        return textwrap.fill(
            paragraph, width, initial_indent=first, subsequent_indent=" " * len(first)
        )

    def fix(finding: Finding) -> list[str]:
        code = textwrap.indent(finding.fix, "      ")
        return [code, wrapped(outcome(finding), "  ")] if outcome(finding) else [code]

    lines = [wrapped(report.summary), ""]
    for finding in _at_least(report, _SHOWN):
        row = f"  {finding.cause:<15}{finding.share:>4.0%} {duration(finding.seconds):>8}"
        lines.append(f"{row}  {'#' * round(finding.share * 28)}".rstrip())
    for finding in _at_least(report, _EXPLAINED):
        lines += ["", f"{finding.cause}: {finding.share:.0%} (chapter {finding.chapter})"]
        lines += [wrapped(finding.evidence, "  "), *fix(finding)]
        if finding.reading:
            lines.append(f"  Read more: {finding.reading}")
    if report.tradeoffs:
        lines += ["", "Fixes that change the training"]
        for finding in report.tradeoffs:
            lines += ["", f"  For {finding.cause}:", *fix(finding)]
    for title, items in (("Also worth a look", report.hints), ("Notes", report.notes)):
        if items:
            lines += ["", title, *(wrapped(item, "  - ") for item in items)]
    # Not every console can print µ.
    return printable("\n".join([*lines, "", wrapped(_footer(report))])).replace("µs", "us")


def figure(report: Findings) -> Figure:
    findings = _at_least(report, _SHOWN)
    with matplotlib.style.context(STYLE):
        picture = Figure(figsize=(6.4, 0.95 + 0.3 * len(findings)))
        axes = picture.subplots()
        cycle = matplotlib.rcParams["axes.prop_cycle"].by_key()["color"]
        bars = axes.barh(
            [finding.cause for finding in findings],
            [finding.share for finding in findings],
            color=[cycle[0] if finding.cause == "compute" else cycle[1] for finding in findings],
        )
        labels = [f"{finding.share:.0%}, {duration(finding.seconds)}" for finding in findings]
        axes.bar_label(bars, labels, padding=4)
        axes.invert_yaxis()
        axes.set_xlim(0, 1.22)
        axes.set_xticks([0, 0.25, 0.5, 0.75, 1])
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(visible=False, axis="y")
        axes.set_xlabel("Share of the projected time")
        bound = "at least " if report.at_least else ""
        axes.set_title(f"Where {bound}{duration(report.projected_seconds)} of training go")
    return picture


def html(report: Findings) -> str:
    png = io.BytesIO()
    figure(report).savefig(png, format="png", dpi=150)
    templates = Environment(loader=PackageLoader("autograder.explain", "."), autoescape=True)
    return templates.get_template("report.html").render(
        report=report,
        png=base64.b64encode(png.getvalue()).decode(),
        shown=_at_least(report, _SHOWN),
        explained=_at_least(report, _EXPLAINED),
        profile=report.profile and Markup(replace(report.profile, notes=[])._repr_html_()),
        footer=_footer(report),
        duration=duration,
        outcome=outcome,
    )
