"""Finding assignments: an instructor's own, those beside a notebook, and the package's."""

from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from autograder import bundled
from autograder.errors import InputError
from autograder.tasks.code import HANDOUT, LOADED, MODULE, load
from autograder.tasks.spec import Assignment

PUBLIC = "public"


@dataclass(frozen=True)
class Folder:
    """Where one assignment's two halves are."""

    assignment: Assignment
    public: Path
    private: Path | None = None
    """Holds the solution, the hidden cases and the sample answers. Students don't have it."""

    @property
    def id(self) -> str:
        return self.assignment.id

    def private_file(self, name: str) -> Path:
        if self.private is None:
            raise InputError(
                f"The solution of {self.id} is missing. Give the course's private folder with "
                "--solutions."
            )
        return self.private / name


@dataclass(frozen=True)
class Catalog:
    folders: dict[str, Folder]
    problems: dict[str, str] = field(default_factory=dict)
    """By assignment, why it can't be loaded. One broken draft doesn't stop the others."""

    @classmethod
    def read(cls, solutions: Path | None = None) -> "Catalog":
        """The package's assignments, and over them those of `solutions`.

        A private folder without a public half uses the package's.
        """
        public = {path.parent.name: path.parent for path in bundled.EXERCISES.glob(f"*/{MODULE}")}
        private = {}
        for root in filter(None, (bundled.SOLUTIONS, solutions)):
            for folder in private_folders(root):
                private[folder.name] = folder
                if (folder / PUBLIC / MODULE).is_file():
                    public[folder.name] = folder / PUBLIC
        found = cls({})
        for id in sorted(public.keys() | private.keys()):
            try:
                if id not in public:
                    raise InputError(f"{private[id] / PUBLIC / MODULE} is missing.")
                if (assignment := load(public[id])).id != id:
                    raise InputError(
                        f"{public[id] / MODULE} has the id {assignment.id!r}, but its folder is "
                        f"named {id!r}. Make them the same."
                    )
                found.folders[id] = Folder(assignment, public[id], private.get(id))
            except InputError as error:
                found.problems[id] = str(error)
        return found

    def find(self, id: str) -> Folder:
        if id not in self.folders:
            known = f"There is no assignment {id!r}. Known: {', '.join(self.folders) or 'none'}."
            raise InputError(self.problems.get(id, known))
        return self.folders[id]

    def task_ids(self) -> dict[str, list[str]]:
        return {id: [t.id for t in f.assignment.tasks] for id, f in self.folders.items()}


def private_folders(solutions: Path) -> list[Path]:
    folders = sorted(solutions.resolve().glob("[!._]*"))
    return [f for f in folders if (f / f"{f.name}.py").is_file() or (f / PUBLIC).is_dir()]


def for_a_student(place: Path) -> dict[str, Folder]:
    """The assignment whose code lies in `place`, beside a notebook, and then the package's."""
    folders = {}
    if (path := place / MODULE).is_file() and b"ASSIGNMENT" in path.read_bytes():
        own = load(place)
        folders[own.id] = Folder(own, place)
    for path in sorted(bundled.EXERCISES.glob(f"*/{MODULE}")):
        if path.parent.name not in folders:
            folders[path.parent.name] = Folder(load(path.parent), path.parent)
    return folders


def unknown(what: str) -> InputError:
    return InputError(
        f"{what} is not known here. Keep the notebook in the folder that it came in, beside its "
        f"{MODULE} and {HANDOUT}."
    )


def module_named(name: str) -> ModuleType | None:
    """The code of `21-my-work`, for `a21_my_work`."""

    def find() -> ModuleType | None:
        return next((m for id, m in LOADED.items() if f"a{id.replace('-', '_')}" == name), None)

    if not find():
        for_a_student(Path.cwd())
    return find()
