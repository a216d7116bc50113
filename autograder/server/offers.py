"""The assignments that students can see, with their dates and downloads.

An upload needs only these, so it is taken even while the course can't be opened.
"""

import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from pathlib import Path

from autograder.course.directory import Course
from autograder.course.final import Final
from autograder.course.history import History
from autograder.course.settings import SETTINGS_FILE, AssignmentSettings, Settings
from autograder.errors import InputError
from autograder.notebooks.records import Handout
from autograder.server.links import LinkOwner
from autograder.server.office import Office
from autograder.tasks.bundle import bundle_of
from autograder.tasks.catalog import Catalog
from autograder.tasks.plans import AssignmentPlan
from autograder.trees import files_in, zipped

DAY = timedelta(hours=24)


@dataclass(frozen=True)
class Offer:
    handout: Handout
    download: Callable[[], bytes]
    """A ZIP file."""
    plan: AssignmentPlan | None = None
    """None for an ordinary nbgrader assignment."""
    title: str = ""
    rules: AssignmentSettings = AssignmentSettings()  # noqa: RUF009

    @property
    def id(self) -> str:
        return self.handout.assignment


@dataclass(frozen=True)
class Terms:
    """On which one student can hand in one assignment, at one moment."""

    offer: Offer
    history: History
    due: datetime | None
    closes: datetime | None
    is_closed: bool
    attempts_left: int
    next_attempt: datetime | None
    """When there will be one again, if none is left."""

    @classmethod
    def of(
        cls,
        offer: Offer,
        person: LinkOwner,
        history: History,
        now: datetime,
        final: Final | None = None,
    ) -> "Terms":
        """Only `final` knows of an extension from formgrader, or under a name in the gradebook."""
        rules, most = offer.rules, offer.rules.attempts_per_day or 1
        listed = rules.extension_of(person.names, history.decisions.extension)
        more = (final and final.deadline.extension) or listed or timedelta()
        due, closes = (date and date + more for date in (rules.due, rules.closes))
        today = sorted(r.found_at for r in history.attempts if r.receipt and r.found_at > now - DAY)
        left = max(0, most - len(today))
        is_closed = bool(closes and now > closes)
        return cls(
            offer, history, due, closes, is_closed, left, None if left else today[-most] + DAY
        )


def _stamps(paths: Iterable[Path]) -> list[tuple[Path, int]]:
    return [(path, path.stat().st_mtime_ns) for path in sorted(paths) if path.exists()]


class Offers:
    """A task's code is read at the start and after `bundle` or `grade`, not at each edit."""

    def __init__(self, office: Office, solutions: Path) -> None:
        self._office, self._solutions, self._lock = office, solutions, threading.Lock()
        self.all: Mapping[str, Offer] = {}
        """With those that open later. A change replaces the whole mapping."""
        self.problems: Mapping[str, str] = {}
        self.settings = Settings()
        self._seen: object = None
        self._versions: dict[str, object] = {}

    def visible(self) -> dict[str, Offer]:
        now = datetime.now(UTC)
        self.refresh()
        return {id: o for id, o in self.all.items() if not o.rules.opens or o.rules.opens <= now}

    def refresh(self, patience: float = 0) -> None:
        """If the course can't be opened, the offers stay as they were."""
        if self._watched() == self._seen:
            return
        with self._lock:
            if (now := self._watched()) != self._seen:
                catalog = Catalog.read(self._solutions)
                read = partial(self._read, catalog=catalog)
                with suppress(InputError):  # The instructor's page shows it.
                    self._office.do(read, patience, catalog.task_ids())
                    self._seen = now

    def _watched(self) -> object:
        layout = self._office.layout
        ordinary = (p for o in self.all.values() if not o.plan for p in self._source_of(o.id))
        marks = (*layout.released.glob("[!.]*"), *layout.installed.glob("[!.]*"))
        places = (p for id in self.problems for p in (self._solutions / id, layout.release(id)))
        broken = (path for place in places if place.is_dir() for path in files_in(place).values())
        return _stamps([layout.root / SETTINGS_FILE, *marks, *ordinary, *broken])

    def _source_of(self, id: str) -> list[Path]:
        return list(self._office.layout.source(id).glob("*.ipynb"))

    def _read(self, course: Course, catalog: Catalog) -> None:
        layout, offers, problems = course.layout, {}, {}

        def version(id: str) -> object:
            paths = [layout.released / id, layout.installed / id, *self._source_of(id)]
            return _stamps(paths), course.settings.of(id).tasks

        for id in sorted(course.assignments):
            rules, offer = course.settings.of(id), self.all.get(id)
            if not (rules.opens or (layout.released / id).exists()):
                continue
            try:
                if offer is None or self._versions[id] != version(id):
                    offer = _offer(course, catalog, id)
                    self._versions[id] = version(id)
            except InputError as error:
                effect = "keeps its earlier version" if offer else "is hidden from students"
                problems[id] = f"{id} can't be read, and {effect} until that is fixed. {error}"
                if problems[id] != self.problems.get(id):
                    course.say(f"Warning: {problems[id]}")
            if offer:
                offers[id] = replace(offer, rules=rules)
        self.all, self.problems, self.settings = offers, problems, course.settings


def _offer(course: Course, catalog: Catalog, id: str) -> Offer:
    if id in catalog.folders or id in catalog.problems:
        plan = course.install(folder := catalog.find(id))
        download = cache(lambda: bundle_of([(folder, plan.release)]))
        return Offer(plan.handout, download, plan, folder.assignment.title)
    said: list[str] = []
    handouts = course.sources.ordinary_handouts(set(course.assignments) - {id}, said.append)
    if not handouts or not (release := course.layout.release(id)).is_dir():
        cause = " ".join(said).replace("Warning: the", "The")
        raise InputError(cause or f"Run `nbgrader generate_assignment {id}` first.")
    course.sources.masters(id)  # It enters the gradebook.
    return Offer(
        handouts[0],
        lambda: zipped({f"{id}/{n}": p.read_bytes() for n, p in files_in(release).items()}),
    )
