"""What a file's or a folder's name says about who handed it in, and when."""

import hashlib
import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass

_MOODLE = re.compile(r"(.*?)(?:_(\d+))?_assignsubmission_[a-z]+(?:_(.*))?")
_CANVAS = re.compile(
    r"(?:(?P<name>.*?)[_-])??(?P<late>(?i:late)_)?(?<![^_])"
    r"(?:anon_(?P<anonymous>[A-Za-z0-9]{1,40})|(?P<user>[1-9]\d{0,19}))_"
    r"(?:(?P<upload>[1-9]\d{0,19})_(?P<file>.+)|text\.html|link\.html)"
)
_ATTEMPT = re.compile(r"(.+?_.+?)_attempt_(\d{4}(?:-\d\d){5})(?:_(.+)|\.txt)")
_EXCHANGE = re.compile(r"([^+]+)\+([^+]+)\+(\d{4}-\d\d-\d\d \S+ [+-]?[^+]+)(?:\+.*)?")
_COPY = re.compile(
    r"(?: ?\((\d{1,3})\)|-Copy(\d{1,3})|(?: -)? copy(?: (\d{1,3}))?)$|^Copy of ", re.IGNORECASE
)
_EXTENSION = re.compile(r"(\.ipynb)*(\.tar)?\.[A-Za-z][A-Za-z0-9]{0,4}$|\.7z$", re.IGNORECASE)
_LONGEST_ID = 60
ANONYMOUS = "participant"
"""Everyone's name, while Moodle hides who they are."""


@dataclass(frozen=True)
class Student:
    id: str
    name: str = ""
    lms_id: str = ""


@dataclass(frozen=True)
class Label:
    """What a system wrote into a name."""

    student: Student
    file: str = ""
    """The student's own name for the file, if it is there."""
    assignment: str = ""
    timestamp: str = ""
    upload: int = 0
    """Grows with each upload."""
    late: bool = False

    @property
    def is_from_an_lms(self) -> bool:
        """Then it came in the download of one assignment."""
        return bool(self.student.lms_id or self.upload)


def read_label(name: str, assignments: Collection[str]) -> Label | None:
    if (found := _EXCHANGE.fullmatch(name)) and found[2] in assignments:
        return Label(Student(student_id(found[1])), assignment=found[2], timestamp=found[3])
    if (attempt := _attempt_label(name, assignments)) and attempt.assignment:
        return attempt
    # The system writes first. A label further on is part of the name that the student chose.
    labels = filter(None, [_moodle_label(name), attempt, _canvas_label(name)])
    return max(labels, key=lambda label: len(label.file), default=None)


def _moodle_label(name: str) -> Label | None:
    found = _MOODLE.fullmatch(name)
    return Label(from_lms(found[1], found[2] or ""), file=found[3] or "") if found else None


def _attempt_label(name: str, assignments: Collection[str]) -> Label | None:
    if not (found := _ATTEMPT.fullmatch(name)):
        return None
    starts = [known for known in assignments if found[1].startswith(f"{known}_")]
    title = max(starts, key=len, default=found[1].rpartition("_")[0])
    student = Student(student_id(found[1][len(title) + 1 :]))
    return Label(student, found[3] or "", title if starts else "", timestamp=found[2])


def _canvas_label(name: str) -> Label | None:
    if not (found := _CANVAS.fullmatch(name)):
        return None
    user, upload = found["user"], int(found["upload"] or 0)
    if user and re.fullmatch(r"20\d\d", user) and 0 < upload <= 12:
        return None  # a date, as in alice_2026_10_02.ipynb
    anonymous = Student(f"anon_{found['anonymous']}")
    student = from_lms(found["name"] or "", user) if user else anonymous
    return Label(student, found["file"] or "", upload=upload, late=bool(found["late"]))


def student_id(name: str) -> str:
    """The name itself if it is safe in a path. Otherwise a digest keeps different names apart."""
    safe = re.sub(r"[^\w .,@+'()-]", "_", name).strip(" .").lstrip("-")
    safe = safe.encode()[: 2 * _LONGEST_ID].decode(errors="ignore")
    if safe and safe == name:
        return name
    return f"{safe or 'student'}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def stem(name: str) -> str:
    """Without the extension, and without what saving a second copy adds."""
    name = _EXTENSION.sub("", name)
    while (shorter := _COPY.sub("", name)) and shorter != name:
        name = shorter
    return name


def copy_number(name: str) -> int:
    found = _COPY.search(_EXTENSION.sub("", name))
    return int(next(filter(None, found.groups()), 1)) if found else 0


def from_lms(name: str, number: str) -> Student:
    """The number is always part of the id, so no id depends on who else is in the download."""
    letters = unicodedata.normalize("NFKD", name.casefold())
    letters = "".join(letter for letter in letters if not unicodedata.combining(letter))
    words = "-".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFC", letters)))
    return Student(student_id("_".join(filter(None, [words[:_LONGEST_ID], number]))), name, number)


def name_words(name: str) -> list[str]:
    """Without apostrophes, which Moodle drops from a folder's name."""
    letters = unicodedata.normalize("NFKD", re.sub("['’`]", "", name).casefold())
    return re.findall(r"[^\W_]+", "".join(c for c in letters if not unicodedata.combining(c)))


def name_spellings(name: str) -> set[str]:
    """Run together, with the family name first or last."""
    words = name_words(name)
    return {"".join(words[start:] + words[:start]) for start in range(len(words))}


def names_differ(one: str, other: str) -> bool:
    """A missing name differs from none."""
    ours, theirs = name_spellings(one), name_spellings(other)
    return bool(ours and theirs) and not ours & theirs


def is_team(folder: str, team: str) -> bool:
    """Whether the name on a Moodle folder is that of the team."""
    return bool(name_words(team)) and name_words(folder) == name_words(team)


def is_participant(folder: str, name: str, team: str = "") -> bool:
    """Whether the name on a Moodle folder can be that of this row of the worksheet.

    Older versions give each member of a team a folder, with the team's name before their own.
    """
    words, prefix = name_words(folder), name_words(team)
    if prefix and words[: len(prefix)] == prefix:
        words = words[len(prefix) :]
    elif team and not name:
        return False
    return words == [ANONYMOUS] or not names_differ(" ".join(words), name)
