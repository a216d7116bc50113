"""Which assignment a download is for. Its file names don't say, so its notebooks must."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from autograder.lms.downloads.uploads import Upload

Batch = tuple[str, ...]
"""The folder that holds a class's files."""
Trace = tuple[str, int, str]
Earlier = Mapping[Trace, str]
"""A course's attempts so far: the `trace` of each -> what it was handed in for."""


def trace(lms_id: str, upload: int, notebook_of: str) -> Trace:
    """What shows that a file was seen before. A Moodle team keeps its number all term."""
    return lms_id, upload, "" if upload else notebook_of


def _handed_in(uploads: Iterable[Upload]) -> dict[Batch, list[set[str]]]:
    """For each batch, each student's assignments."""
    students: dict[Batch, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for upload in uploads:
        if upload.match:
            hand_in = upload.hand_in
            students[hand_in.batch][hand_in.label.student.id].add(upload.match.assignment)
    return {batch: list(own.values()) for batch, own in students.items()}


def usual_assignments(uploads: Iterable[Upload]) -> dict[Batch, str]:
    """For each batch, the assignment that leads, if most of its students handed that one in."""
    usual = {}
    for batch, students in _handed_in(uploads).items():
        (leader, count), *others = Counter(name for own in students for name in own).most_common(2)
        if 2 * count > len(students) and all(count > other for _, other in others):
            usual[batch] = leader
    return usual


def slots(uploads: Sequence[Upload], earlier: Earlier) -> dict[Batch, str]:
    """For each batch that is for one assignment, which one.

    In a small class, the students who upload last week's notebook can be the majority. So in an
    LMS's download, files that the course has seen come first, and then an assignment that is new
    to it, if a third of the students handed that in.
    """
    found, numbers = usual_assignments(uploads), {key[:2] for key in earlier}
    for batch, students in _handed_in(uploads).items():
        keys = {
            trace(label.student.lms_id, label.upload, u.match.assignment if u.match else "")
            for u in uploads
            if u.hand_in.batch == batch and (label := u.hand_in.label).is_from_an_lms
            if u.match or label.upload
        }
        seen = Counter(earlier[key] for key in sorted(keys) if key in earlier)
        moved_on = sum(key[:2] in numbers for key in keys if key not in earlier)
        new = set().union(*students) - set(earlier.values())
        if 2 * sum(len(names) > 1 for names in students) > len(students):
            found.pop(batch, None)  # Several downloads, unpacked into one folder.
        elif seen.total() > moved_on:
            found[batch] = seen.most_common(1)[0][0]
        elif keys and len(new) == 1 and 3 * sum(new <= own for own in students) >= len(students):
            found[batch] = new.pop()
    return found
