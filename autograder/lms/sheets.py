"""Writing scores into an LMS's own file, and leaving the rest of it as it is."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from autograder.course.final import Final
from autograder.errors import InputError
from autograder.lms.matching import Person, match_all
from autograder.lms.points import decimal_mark, parse_points
from autograder.lms.spreadsheet import as_csv, as_number, as_text
from autograder.lms.tables import Table


@dataclass(frozen=True)
class Column:
    index: int
    out_of: str
    """The points that the LMS has for it, as written there. Empty if it doesn't say."""


@dataclass(frozen=True)
class Sheet:
    table: Table
    people: Mapping[int, Person]
    """By index in `table.rows`. Other rows describe the columns."""
    columns: Mapping[str, Column]
    """By assignment."""
    warnings: list[str]
    capped: bool = False
    """The LMS rejects a score above the maximum."""
    verbatim: Collection[int | None] = ()
    """Columns of the instructor's own text, which the LMS would import if it changed."""


@dataclass
class Filled:
    text: str = ""
    scores: int = 0
    unmatched: list[str] = field(default_factory=list)
    not_submitted: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def fill(sheet: Sheet, finals: list[Final]) -> Filled:
    filled = Filled(warnings=[*sheet.table.warnings, *sheet.warnings])
    rows = [
        [cell if index in sheet.verbatim else as_text(cell) for index, cell in enumerate(row)]
        for row in sheet.table.rows
    ]
    for assignment, column in sheet.columns.items():
        members = [final for final in finals if final.assignment == assignment]
        _fill_column(sheet, column, members, rows, filled)
    # UTF-8 with commas or semicolons, whatever a spreadsheet made of it: both LMSs read that.
    filled.text = as_csv([sheet.table.header, *rows], ";" if sheet.table.separator == ";" else ",")
    if sheet.table.byte_order_mark:
        filled.text = "\ufeff" + filled.text
    return filled


def _fill_column(
    sheet: Sheet, column: Column, finals: list[Final], rows: list[list[str]], filled: Filled
) -> None:
    assignment, ours = finals[0].assignment, finals[0].max_score
    heading = sheet.table.header[column.index]
    try:
        theirs = parse_points(column.out_of or "0")
    except ValueError as error:
        raise InputError(
            f"The template gives {heading!r} a maximum of {column.out_of!r}, which {error}."
        ) from None
    if ours and not theirs:
        filled.warnings.append(
            f"The template gives no points for {heading!r}, so the scores are out of {ours:g}."
        )
    theirs = theirs or ours
    scale = theirs / ours if ours and abs(theirs - ours) >= 0.01 else 1.0
    if scale != 1:
        filled.warnings.append(
            f"{assignment} has {ours:g} points and {heading!r} has {theirs:g}, "
            "so the scores were scaled."
        )
    # A spreadsheet saves a maximum of 12,00 as 12, and then only the other scores show the mark.
    mark = decimal_mark(
        column.out_of, *(cell for row in sheet.table.rows for cell in row[column.index :])
    )
    matches = match_all(finals, sheet.people)
    for final, match in zip(finals, matches, strict=True):
        if not match.rows:
            if final.score is not None:
                filled.unmatched.append(f"{final.label} {match.remark}")
            continue
        if match.remark:
            filled.warnings.append(f"{final.label} {match.remark}.")
        score = None if final.score is None else final.score * scale
        if score is not None and sheet.capped and round(score, 2) > theirs:
            filled.warnings.append(f"{final.label} was reduced from {score:g} to the maximum.")
            score = theirs
        for row in match.rows:
            present = rows[row][column.index]
            if score is None or present.upper() == "EX":
                if present:
                    filled.warnings.append(f"{final.label} keeps the {present} that the file has.")
                continue
            if sheet.people[row].is_locked:
                filled.warnings.append(
                    f"{final.label} has a locked grade, which the LMS will keep."
                )
            rows[row][column.index] = as_number(round(score, 2)).replace(".", mark)
            filled.scores += 1
    taken = {row for match in matches for row in match.rows}
    filled.not_submitted += [
        f"{person.name or person.lms_id} ({assignment})"
        for row, person in sheet.people.items()
        if row not in taken
    ]
