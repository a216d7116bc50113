"""After any order of events, every page and export shows the score of a simple model."""

import random
import shutil
from dataclasses import dataclass, field

import pytest
from nbgrader.api import Gradebook

from autograder.course.decisions import Outdated
from autograder.course.entries import Comment, Pick, Points

STUDENTS = ("ann", "bob")
COPIES = ("gradebook.db", "results", "reports", "autograded", "submitted", "source")
WHY = "week-1/why"


@dataclass
class Model:
    policy: str = "latest"
    rate: int = 10
    extended: set = field(default_factory=set)
    seen: dict = field(default_factory=lambda: {student: {} for student in STUDENTS})
    """By student and day, the points. Days 2 and 3 are one day late."""
    picks: dict = field(default_factory=dict)
    written: dict = field(default_factory=dict)
    comments: dict = field(default_factory=dict)

    def settings(self):
        extensions = "".join(f'{student} = "1 day"\n' for student in self.extended)
        rules = f'due = "2026-10-02 12:00 UTC"\nlate_penalty_per_day = "{self.rate}%"'
        table = "[assignments.week-1"
        return f'counts = "{self.policy}"\n{table}]\n{rules}\n{table}.extensions]\n{extensions}'

    def score(self, student):
        def kept(day):
            return 1 - self.rate / 100 if day > 1 and student not in self.extended else 1

        picked, passed_over = self.picks.get(student, (None, set()))
        days = self.seen[student].keys() - (passed_over - {picked})

        def total(day):
            return round((self.seen[student][day] + self.written.get(student, 0)) * kept(day), 6)

        best = max(days, key=lambda day: (total(day), kept(day), day))
        return round(total(best if self.policy == "best" else max(days)), 2)


class Events:
    """Each changes the course and the model, and returns what was said."""

    def __init__(self, term, seed):
        self.term, self.rng, self.model, self.days = term, random.Random(seed), Model(), {}
        term.write("course/course.toml", self.model.settings())
        points = iter(self.rng.sample(range(1, 60), 8))
        for day in range(4):
            self.days[day] = {student: next(points) / 10 for student in STUDENTS}
            for student, own in self.days[day].items():
                term.dated(
                    f"day-{day}", student, f"2026-10-02 {10 + day}:30", term.notebook(own, 0)
                )

    def grade(self, student):
        day = self.rng.randrange(4)
        for owner, points in self.days[day].items():
            self.model.seen[owner][day] = points
        return self.term.grade(f"day-{day}").stderr

    def own_copies(self, student):
        return self.term.grade("course/submitted").stderr

    def regrade(self, student):
        return self.term.run("regrade", student).stderr

    def _picked(self, student):
        seen = list(self.model.seen[student])
        self.model.picks[student] = self.rng.choice(seen), set(seen)
        return seen.index(self.model.picks[student][0]) + 1

    def pick(self, student):
        return self.term.run("pick", student, "--attempt", self._picked(student)).stderr

    def settings(self, student):
        model = self.model
        model.policy, model.rate = self.rng.choice(["latest", "best"]), self.rng.choice([0, 10, 50])
        model.extended ^= {student}
        self.term.write("course/course.toml", model.settings())
        return self.term.run("export").stderr

    def _new_points(self, student):
        self.model.written[student] = (self.model.written.get(student, 0) + 0.75) % 2
        self.model.comments[student] = f"Comment {self.rng.random()}"
        return self.model.written[student], self.model.comments[student]

    def formgrader(self, student):
        points, comment = self._new_points(student)
        self.term.by_hand(student, "why", points, comment=comment)
        return self.term.run("report").stderr

    def two_instructors(self, student):
        """Both have the page open. The server then stops before it has written any copy."""
        said, key = [], (student, "week-1")
        with self.term.session() as session:
            course, seen = session.course, session.course.final(key).version
            course.say = said.append
            points, comment = self._new_points(student)
            course.decide(key, [Points(WHY, points), Comment(WHY, comment)], "one", seen)
            with pytest.raises(Outdated, match="one gave"):
                course.decide(key, [Points(WHY, None), Pick(1)], "two", seen)
        return "\n".join(said) + self.term.run("report").stderr

    def formgrader_behind_the_server(self, student):
        said, key = [], (student, "week-1")
        with self.term.session() as session:
            session.course.say = said.append
            points, _ = self._new_points(student)
            session.course.decide(key, [Points(WHY, points)], "one", None)
        self.term.by_hand(student, "why", 1.99, comment=self.model.comments[student])
        told = self.term.run("report").stderr
        assert "gave 1.99 for why. That was not applied" in told
        return "\n".join(said) + told

    def lost_copies(self, student):
        for name in self.rng.sample(COPIES, 3):
            path = self.term.course / name
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        return self.term.run("report").stderr

    def restore(self, student):
        self.term.run("backup", "--out", "backup.zip")
        shutil.rmtree(self.term.course)
        return self.term.run("restore", "backup.zip").stderr


KINDS = [name for name in vars(Events) if not name.startswith("_")]


@pytest.mark.parametrize("seed", range(3))
def test_pages_exports_and_the_gradebook_follow_the_model(term, seed):
    events = Events(term, seed)
    model, kinds, before = events.model, [*KINDS, "grade", "grade", "settings"], {}
    events.rng.shuffle(kinds)
    for kind in ["grade", *kinds]:
        said = getattr(events, kind)(events.rng.choice(STUDENTS))
        expected = {student: model.score(student) for student in STUDENTS}
        with Gradebook(f"sqlite:///{term.course / 'gradebook.db'}") as book:
            for student, score in expected.items():
                entry = book.find_submission("week-1", student)
                assert round(entry.score - (entry.late_submission_penalty or 0), 2) == score, kind
                assert term.shown(student) == {score}, kind
                assert (f"Changed: {student}" in said) == (before.get(student, score) != score), (
                    kind
                )
                comment = book.find_comment("why", "week-1", "week-1", student).manual_comment
                assert comment == model.comments.get(student)
                assert (comment or "") in term.page(student)
                assert (term.course / f"autograded/{student}/week-1/week-1.ipynb").exists()
        before = expected
    assert term.scores() == pytest.approx(expected, abs=0.006)
