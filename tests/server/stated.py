"""`autograder`, with runners that give an answer the points it states. A file `hold` stops them."""

import os
import threading
import time
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

from autograder.cli import main
from autograder.results import Runner, SpeedResult, Verdict
from autograder.server import grading, serving, upkeep
from tests.term import Stated

HOLD, ORDER = Path("hold").resolve(), Path("order").resolve()


class Held(Stated):
    def __init__(self, *_):
        super().__init__()

    prove = close = lambda self: None

    def submit(self, job, starting):
        graded, future = super().submit(job).result(), Future()
        tasks = tuple(
            replace(
                task,
                private_detail="HIDDEN-977",
                speed=SpeedResult(
                    Verdict.MET, 1, task.score + 1, task.score + 0.8, task.score + 1.2
                ),
            )
            for task in graded.tasks
        )

        def finish():
            starting(job.tasks[-1].id)
            while HOLD.exists():
                time.sleep(0.02)
            with ORDER.open("a") as file:
                print(tasks[0].score, file=file)
            future.set_result(replace(graded, tasks=tasks, runner=Runner(hardware="Abacus")))

        threading.Thread(target=finish, daemon=True).start()
        return future


if __name__ == "__main__":
    serving.RunnersApart, grading.RETRY_SECONDS = Held, 0.2
    serving.QUIET_SECONDS = float(os.environ.get("QUIET_SECONDS", serving.QUIET_SECONDS))
    upkeep.COPIES_SECONDS, upkeep.REST_FACTOR = 0.2, 0
    main()
