"""After any order of commands, every page and export shows the score of a simple model."""

import random
from dataclasses import dataclass, field

import pytest
from nbgrader.api import Gradebook

STUDENTS = ("ann_1", "bob_2")


@dataclass
class Model:
    policy: str = "latest"
    rate: int = 10
    extended: set = field(default_factory=set)
    seen: dict = field(default_factory=lambda: {student: {} for student in STUDENTS})
    """By student and upload number: the points, and whether it is late."""
    picks: dict = field(default_factory=dict)
    written: dict = field(default_factory=dict)

    def settings(self):
        extensions = "".join(f'{student} = "1 day"\n' for student in self.extended)
        rules = f'due = "2026-10-02 12:00 UTC"\nlate_penalty_per_day = "{self.rate}%"'
        table = "[assignments.week-1"
        return f'counts = "{self.policy}"\n{table}]\n{rules}\n{table}.extensions]\n{extensions}'

    def score(self, student):
        def kept(upload):
            is_late = self.seen[student][upload][1] and student not in self.extended
            return 1 - self.rate / 100 if is_late else 1

        picked, passed_over = self.picks.get(student, (None, set()))
        uploads = self.seen[student].keys() - (passed_over - {picked})
        upload = max(uploads)
        if self.policy == "best":
            upload = max(
                uploads, key=lambda u: (round(self.seen[student][u][0] * kept(u), 6), kept(u), u)
            )
        return round(
            (self.seen[student][upload][0] + self.written.get(student, 0)) * kept(upload), 2
        )


def a_command(rng, term, model, downloads):
    """Runs one, and returns what it printed."""
    student = rng.choice(STUDENTS)
    kind = rng.choice(["grade"] * 4 + ["own copies", "regrade", "pick", "by hand", "settings"])
    if kind == "grade" or not model.seen[student]:
        name, uploads = rng.choice(list(downloads.items()))
        for owner, upload, points, late in uploads:
            model.seen[owner][upload] = points, late
        return term.grade(name).stderr
    if kind == "own copies":
        return term.grade("course/submitted").stderr
    if kind == "regrade":
        return term.run("regrade", student).stderr
    if kind == "pick":
        upload = rng.choice(list(model.seen[student]))
        model.picks[student] = upload, set(model.seen[student])
        number = list(model.seen[student]).index(upload) + 1
        return term.run("pick", student, "--attempt", number).stderr
    if kind == "by hand":
        model.written[student] = rng.choice([0, 1, 2])
        term.by_hand(student, "why", model.written[student])
    else:
        model.policy, model.rate = rng.choice(["latest", "best"]), rng.choice([0, 10, 50])
        model.extended ^= {student}
        term.write("course/course.toml", model.settings())
    return term.run(rng.choice(["report", "export"])).stderr


@pytest.mark.parametrize("seed", range(4))
def test_pages_exports_and_the_gradebook_follow_the_model(term, seed):
    rng, model, downloads = random.Random(seed), Model(), {}
    term.write("course/course.toml", model.settings())
    points = iter(rng.sample(range(1, 60), 8))
    for day in range(4):
        uploads = [
            (s, 500 + 10 * day + n, next(points) / 10, day > 1) for n, s in enumerate(STUDENTS)
        ]
        files = {
            f"{student.replace('_', '_LATE_' if late else '_')}_{upload}_w.ipynb": term.notebook(
                score, 0
            )
            for student, upload, score, late in uploads
        }
        downloads[term.download(f"day-{day}", files)] = uploads
    before = {}
    for _ in range(14):
        said = a_command(rng, term, model, downloads)
        expected = {student: model.score(student) for student in STUDENTS}
        with Gradebook(f"sqlite:///{term.course / 'gradebook.db'}") as book:
            for student, score in expected.items():
                entry = book.find_submission("week-1", student)
                assert round(entry.score - entry.late_submission_penalty, 2) == score
                assert term.shown(student) == {score}
                assert (f"Changed: {student}" in said) == (before.get(student, score) != score)
        before = expected
    assert term.scores() == pytest.approx(expected, abs=0.006)
