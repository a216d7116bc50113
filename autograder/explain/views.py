"""A report as text, as a picture and as HTML."""

import base64
import io
import shutil
import textwrap
from typing import TYPE_CHECKING

import matplotlib.style
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from autograder.report.style import STYLE
from autograder.text import duration

if TYPE_CHECKING:
    from autograder.explain.report import Finding, Report

_SHOWN = 0.005
_EXPLAINED = 0.05


def counted(number: float, noun: str) -> str:
    if round(number) != 1:
        noun += "es" if noun == "batch" else "s"
    return f"{number:,.0f} {noun}"


def trial(finding: "Finding") -> str:
    if finding.speedup is None or finding.low is None or finding.high is None:
        return f"Not tried: {finding.not_tried}." if finding.not_tried else ""
    measured = f"{finding.speedup:.2f}x (95% interval {finding.low:.2f} to {finding.high:.2f})"
    if finding.low > 1:
        return f"Tried: the whole training gets faster, {measured}."
    return (
        f"Tried: {'it makes things slower' if finding.high < 1 else 'no clear gain'}, {measured}."
    )


def _at_least(report: "Report", share: float) -> list["Finding"]:
    return [finding for finding in report.findings if finding.share >= share]


def _footer(report: "Report") -> str:
    sample = f"{counted(report.sampled_steps, 'step')} in {counted(report.sampled_epochs, 'epoch')}"
    return f"Sampled {sample}. This report took {duration(report.seconds_spent)}."


def text(report: "Report") -> str:
    width = min(max(shutil.get_terminal_size().columns, 60), 100)

    def wrapped(paragraph: str, first: str = "") -> str:
        return textwrap.fill(
            paragraph, width, initial_indent=first, subsequent_indent=" " * len(first)
        )

    lines = [wrapped(report.summary), ""]
    for finding in _at_least(report, _SHOWN):
        row = f"  {finding.cause:<15}{finding.share:>4.0%} {duration(finding.seconds):>8}"
        lines.append(f"{row}  {'#' * round(finding.share * 28)}".rstrip())
    for finding in _at_least(report, _EXPLAINED):
        lines += ["", f"{finding.cause}: {finding.share:.0%} (chapter {finding.chapter})"]
        lines += [wrapped(finding.evidence, "  "), textwrap.indent(finding.fix, "      ")]
        if outcome := trial(finding):
            lines.append(wrapped(outcome, "  "))
    if report.notes:
        lines += ["", "Notes", *(wrapped(note, "  - ") for note in report.notes)]
    # Not every console can print µ.
    return "\n".join([*lines, "", _footer(report)]).replace("µs", "us")


def figure(report: "Report") -> Figure:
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


def html(report: "Report") -> str:
    png = io.BytesIO()
    figure(report).savefig(png, format="png", dpi=150)
    templates = Environment(loader=PackageLoader("autograder.explain", "."), autoescape=True)
    return templates.get_template("report.html").render(
        report=report,
        png=base64.b64encode(png.getvalue()).decode(),
        shown=_at_least(report, _SHOWN),
        explained=_at_least(report, _EXPLAINED),
        footer=_footer(report),
        duration=duration,
        trial=trial,
    )
