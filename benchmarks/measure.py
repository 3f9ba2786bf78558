"""Time one side of a case in a process of its own."""

import json
import os
import pickle
import re
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from benchmarks.data import Tables

THREADS = 2
FIRST_USE_RUNS = 3


class Answer(NamedTuple):
    estimate: ArrayLike
    se: ArrayLike = ()
    log_likelihood: ArrayLike = ()  # a peer gives one only if it maximises the same function


Work = Callable[[int], Answer]


@dataclass(frozen=True)
class Budget:
    """Repeat a piece of work `runs` times, but start no run once it has taken `seconds` in all."""

    runs: int
    seconds: float


@dataclass(frozen=True)
class Measurement:
    seconds: dict[int, list[float]]  # each run's, by the number of threads
    peak: float  # bytes
    answer: Answer

    def median(self, threads: int = THREADS) -> float:
        return float(np.median(self.seconds[threads]))


def measure_python(
    prepare: Callable[[Tables], Work], small: Tables, tables: Tables, threads: Sequence[int], budget: Budget
) -> Measurement:
    """Warm a fresh process up on the `small` tables, then time it on the others."""
    with TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as pool:
        # Through a pipe, a second copy of the tables would count towards the peak.
        path = Path(folder, "tables.pickle")
        path.write_bytes(pickle.dumps(tables))
        return pool.submit(_repeat, prepare, small, path, threads, budget).result()


def _repeat(
    prepare: Callable[[Tables], Work], small: Tables, path: Path, threads: Sequence[int], budget: Budget
) -> Measurement:
    prepare(small)(THREADS)
    with path.open("rb") as file:
        work = prepare(pickle.load(file))
    seconds: dict[int, list[float]] = {}
    answers = []
    for n_jobs in threads:
        runs = seconds[n_jobs] = []
        with threadpool_limits(n_jobs):
            while not runs or (len(runs) < budget.runs and sum(runs) < budget.seconds):
                start = time.perf_counter()
                answer = work(n_jobs)
                runs.append(time.perf_counter() - start)
        answers.append(answer)
    np.testing.assert_allclose(
        np.concatenate(answers[0]), np.concatenate(answers[-1]), 1e-8, err_msg="Threads changed the answer."
    )
    return Measurement(seconds, _peak(), answers[-1])


def _peak() -> float:
    """The most memory this process has held, on Linux. `getrusage` would include the parent's."""
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text() if status.exists() else "")
    return 1024.0 * int(found[1]) if found else np.nan


def measure_r(rscript: str, task: str, tables: Tables, budget: Budget) -> Measurement:
    """Run a task of ``peers.R``, which keeps its own time."""
    with TemporaryDirectory() as folder:
        for name, table in tables.items():
            table.to_csv(Path(folder, f"{name}.csv"), index=False)
        script = str(Path(__file__).with_name("peers.R"))
        command = [rscript, script, task, folder, str(budget.runs), str(budget.seconds)]
        lines = subprocess.check_output(command, text=True).splitlines()
    seconds, peak, estimate, se = ([float(word) for word in line.split()] for line in lines)
    return Measurement({THREADS: seconds}, peak[0], Answer(estimate, se))


def measure_first_use() -> tuple[dict[str, float], dict[str, float]]:
    """Return the times of ``first_use.py`` with an empty cache, and its medians with that cache filled."""
    command = [sys.executable, str(Path(__file__).with_name("first_use.py"))]
    with TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        first, *later = (
            json.loads(subprocess.check_output(command, env=environment)) for _ in range(1 + FIRST_USE_RUNS)
        )
    return first, {name: float(np.median([run[name] for run in later])) for name in first}
