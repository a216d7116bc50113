"""The command that flags notebooks that are alike."""

from autograder.cli import shared
from autograder.cli.shared import say, solutions_folder
from autograder.errors import InputError
from autograder.text import printable


def alike(
    course: shared.Course, assignment: shared.Assignment = None, solutions: shared.Solutions = None
) -> None:
    """Show pairs of notebooks that are alike, side by side. It changes no score."""
    from autograder.course.directory import Course
    from autograder.files import write_atomically
    from autograder.pages.likeness.flags import find_flags, gather
    from autograder.tasks.catalog import Catalog

    known = Catalog.read(solutions_folder(solutions)).task_ids()
    with Course.open(course, known, say, create=False) as opened:
        handed_in = {id for _, id in opened.store.keys() if id}  # noqa: SIM118
        chosen = [gather(opened, id) for id in ([assignment] if assignment else sorted(handed_in))]
    if not any(gathered.students for gathered in chosen):
        raise InputError(f"Nothing has been handed in for {assignment or 'any assignment'} yet.")
    for flags in map(find_flags, chosen):
        path = opened.path / "reports" / f"alike-{flags.assignment}.html"
        write_atomically(path, flags.page())
        for pair in flags.pairs:
            names = " and ".join(flags.label(side.code.student) for side in pair.sides)
            print(printable(f"{flags.assignment}: {names}: {pair.tokens} tokens, {pair.share:.0%}"))
        say(f"Pairs flagged in {flags.assignment}: {len(flags.pairs)}. Wrote {path}.")
    say("A flag is a reason to read two notebooks. It is not proof, and it changes no score.")
