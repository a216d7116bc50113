"""Does every reference meet its target each time, and no starter?

python -m benchmarks.targets [--gradings N] [--all] [ASSIGNMENT or TASK ...]
"""

import argparse

from autograder.results import TaskResult
from benchmarks.gradings import gradings, this_machine, timed_tasks, verdict


def summary(results: list[TaskResult]) -> str:
    verdicts = [verdict(result) for result in results]
    speedups = [result.speed.speedup for result in results if result.speed and result.speed.speedup]
    others = sorted(set(verdicts) - {"met", "missed"})
    span = f"{min(speedups):.3g} to {max(speedups):.3g}x" if speedups else ""
    return ", ".join([f"{verdicts.count('met')}/{len(results)} met", span, *others])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*")
    parser.add_argument("--gradings", type=int, default=5)
    parser.add_argument("--all", action="store_true", help="the other right and slow answers too")
    options = parser.parse_args()
    with this_machine() as runners:
        print("| Task | Target | Stretch | Reference | Starter |\n|---|---|---|---|---|")
        for plan, answers in timed_tasks(options.only):
            names = ["reference", "starter"]
            if options.all:
                names = [n for n, a in answers.items() if a.expect in ("right", "slow", "starter")]
            results = gradings(runners, plan, [answers[name] for name in names] * options.gradings)
            cells = [summary(results[i :: len(names)]) for i in range(len(names))]
            cells[2:] = [f"{name}: {cell}" for name, cell in zip(names, cells, strict=True)][2:]
            goal = runners.slot(plan.task.framework).goal(plan)
            assert goal
            row = [f"`{plan.id}`", f"{goal.target:g}x", f"{goal.stretch:g}x", *cells]
            print(f"| {' | '.join(row)} |{goal.note and f' {goal.note}'}", flush=True)


if __name__ == "__main__":
    main()
