"""The course's assignments: their notebooks in source/ and release/, and their gradebook rows."""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

import nbformat
from nbgrader import preprocessors, utils
from sqlalchemy.orm import Session

from autograder.course import replaced
from autograder.course.layout import Layout
from autograder.errors import InputError, Say
from autograder.gradebook import assignments, ordinary
from autograder.gradebook.masters import is_timed, read_masters
from autograder.notebooks.records import Handout, Master, Notebook
from autograder.notebooks.restore import restore
from autograder.tasks.plans import AssignmentPlan
from autograder.trees import digest


class Sources:
    def __init__(
        self, layout: Layout, transaction: Callable[[], AbstractContextManager[Session]]
    ) -> None:
        self._layout, self._transaction = layout, transaction
        self._masters: dict[str, dict[str, Master]] = {}
        self._described: set[str] = set()

    @property
    def cell_timeout(self) -> int | None:
        """The seconds that nbgrader's configuration allows a cell of an ordinary assignment."""
        timeout = preprocessors.Execute(config=self._layout.config).timeout
        return timeout if timeout and timeout > 0 else None

    def install(self, plan: AssignmentPlan, beside: Mapping[str, bytes]) -> None:
        """Puts a timed assignment into the gradebook, source/ and release/, with its files."""
        self._describe(plan.id, {plan.id: Master(plan.release, plan.release)})
        for folder, notebook in (
            (self._layout.source(plan.id), plan.source),
            (self._layout.release(plan.id), plan.release),
        ):
            own = {f"{plan.id}.ipynb": f"{nbformat.writes(notebook)}\n".encode()}
            for name, content in {**beside, **own}.items():
                replaced.replace(self._layout.root, folder / name, content)

    def ordinary_handouts(self, exclude: Collection[str], say: Say) -> list[Handout]:
        """The assignments with plain test cells. Each enters the gradebook on its first use."""
        handouts = []
        for name in sorted(set(self._layout.source_assignments()) - set(exclude)):
            try:
                masters = read_masters(self._layout, name, autotests=False)
            except InputError as error:
                say(str(error))
                continue
            notebooks = {notebook: master.release for notebook, master in masters.items()}
            if any(map(is_timed, notebooks.values())):
                say(f"Warning: the folder of {name} was not found. Give it with --solutions.")
            else:
                handouts.append(Handout(name, notebooks))
        return handouts

    def masters(self, assignment: str) -> dict[str, Master]:
        """By notebook. The first call also brings the gradebook into line with them."""
        if assignment not in self._described:
            self._describe(assignment, self.read(assignment))
        return self._masters[assignment]

    def read(self, assignment: str) -> dict[str, Master]:
        if not (masters := self._masters.get(assignment) or read_masters(self._layout, assignment)):
            raise InputError(f"{self._layout.source(assignment)} holds no notebook.")
        self._masters[assignment] = masters
        return masters

    def restored(self, assignment: str, submitted: Mapping[str, Notebook]) -> dict[str, Notebook]:
        """The assignment's notebooks with the student's answers, and the tests put back."""
        found = {}
        for name, master in self.read(assignment).items():
            if not is_timed(master.full):
                found[name] = ordinary.prepare(submitted.get(name), master, self._layout.config)
            elif name in submitted:
                found[name] = restore(submitted[name], master, keep_edits=True)
        return found

    def support_files(self, assignment: str, handed_in: Mapping[str, Path]) -> dict[str, Path]:
        """What lies beside the notebooks as they run: the student's files under the source's."""
        source = self._layout.source(assignment)
        found = utils.find_all_files(str(source), [*self._layout.nbgrader.ignore, "*.ipynb"])
        given = {Path(file).relative_to(source).as_posix(): Path(file) for file in found}
        editable = self._layout.config.Autograde.get("exclude_overwriting", {}).get(assignment, ())
        own = {
            name: path for name, path in handed_in.items() if name in editable or name not in given
        }
        notebooks = {f"{name}.ipynb" for name in self.read(assignment)}
        files = own | {name: path for name, path in given.items() if name not in own}
        return {name: path for name, path in files.items() if name not in notebooks}

    def key(self, assignment: str) -> str:
        """Changes with all in an ordinary assignment's source that can change a result."""
        cells = [
            (name, _without_comments(cell.source), utils.is_grade(cell) and _stakes(cell))
            for name, master in self.masters(assignment).items()
            for cell in master.full.cells
            if cell.cell_type == "code" or utils.is_grade(cell)
        ]
        files = sorted(self.support_files(assignment, {}).items())
        ignoring = preprocessors.IgnorePattern(config=self._layout.config)
        contents = [(name, digest(path.read_bytes())) for name, path in files]
        return digest(cells, contents, ignoring.enabled and ignoring.pattern)

    def _describe(self, assignment: str, masters: dict[str, Master]) -> None:
        with self._transaction() as session:
            assignments.describe(session, self._layout.nbgrader.course_id, assignment, masters)
        self._masters[assignment] = masters
        self._described.add(assignment)


def _stakes(cell: Notebook) -> tuple[str, float]:
    return cell.metadata.nbgrader.grade_id, float(cell.metadata.nbgrader.points)


def _without_comments(source: str) -> list[str]:
    lines = (line.rstrip() for line in source.splitlines())
    return [line for line in lines if line and not line.lstrip().startswith("#")]
