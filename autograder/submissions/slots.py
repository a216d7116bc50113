"""Which assignment a download is for. Its file names don't say, so its notebooks must."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from autograder.submissions.uploads import Upload

Batch = tuple[str, ...]
"""The folder that holds a class's files."""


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


def slots(uploads: Sequence[Upload], earlier: Mapping[tuple[str, str], str]) -> dict[Batch, str]:
    """For each batch that is for one assignment, which one.

    In a small class, the students who upload last week's notebook can be the majority. So in an
    LMS's download, what the course has seen before comes first.
    """
    found = usual_assignments(uploads)
    for batch, students in _handed_in(uploads).items():
        own = [
            u.hand_in
            for u in uploads
            if u.hand_in.batch == batch and u.hand_in.label.is_from_an_lms
        ]
        keys = [(hand_in.label.student.lms_id, hand_in.file.parts[-1]) for hand_in in own]
        seen = Counter(earlier[key] for key in keys if key in earlier and key[0])
        new = set().union(*students) - set(earlier.values())
        if 2 * sum(len(names) > 1 for names in students) > len(students):
            found.pop(batch, None)  # Several downloads, unpacked into one folder.
        elif seen:
            found[batch] = seen.most_common(1)[0][0]
        elif own and len(new) == 1:
            found[batch] = new.pop()
    return found
