"""Fit from Parquet files on two Dask workers, and print the time, memory and disk that each step took."""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread

import dask
import dask.dataframe as dd
import numpy as np
import psutil
from distributed import Client, LocalCluster, wait

import sksurvjm as sj
from benchmarks import report
from benchmarks.case import PBC_SIZE
from benchmarks.cases import CASES
from benchmarks.measure import THREADS, Budget, measure_python

SUBJECTS, PER_FILE, WORKER_MEMORY = 10_000_000, 200_000, "3 GB"
KEYWORDS = {"id": "id", "visit_time": "t", "event_time": "time", "event": "event"}
MODELS = {"joint": sj.JointModelPredictor(["m1"]), "cox": sj.FrailtyPHRegressor()}
WINDOW = {"landmark": 2.0, "horizon": 3.0}
HEADER = "| Step | Time | Peak memory, in all | Client and scheduler | On disk |\n|---|--:|--:|--:|--:|"


def write_file(folder: Path, number: int, size: int) -> int:
    subjects, visits = sj.datasets.make_joint(size, random_state=number)
    for name, table in (("subjects", subjects), ("visits", visits)):
        (folder / name).mkdir(exist_ok=True)
        table.assign(id=table["id"] + number * size).to_parquet(folder / name / f"{number:04}.parquet")
    return len(visits)


@contextmanager
def cluster(spill: Path) -> Iterator[Client]:
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with (
        dask.config.set(temporary_directory=str(spill)),
        LocalCluster(
            n_workers=THREADS, threads_per_worker=1, memory_limit=WORKER_MEMORY, **options
        ) as workers,
        Client(workers) as client,
    ):
        yield client


def watched(title: str, spill: Path, work: Callable[[], object]) -> tuple[object, float]:
    """Run a step, and print its line: the peaks are of resident sizes and files, read five times a second."""
    peaks, done, client = np.zeros(3), Event(), psutil.Process()
    children = client.children(recursive=True)

    def watch() -> None:
        while True:
            with suppress(psutil.NoSuchProcess, FileNotFoundError):
                own = client.memory_info().rss
                others = sum(child.memory_info().rss for child in children)
                files = sum(path.stat().st_size for path in spill.rglob("*"))
                np.maximum(peaks, [own + others, own, files], out=peaks)
            if done.wait(0.2):
                return

    (watcher := Thread(target=watch)).start()
    start = time.perf_counter()
    try:
        result = work()
    finally:
        seconds = time.perf_counter() - start
        done.set()
        watcher.join()
    print(
        f"| {title} | {seconds:,.0f} s | {' | '.join(f'{peak / 1e9:.1f} GB' for peak in peaks)} |", flush=True
    )
    return result, seconds


def finished(lazy: dd.Series) -> dd.Series:
    wait(kept := lazy.persist())
    return kept


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.cluster", description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--scale", type=float, default=1.0, help=f"multiplies the {SUBJECTS:,} subjects")
    options = parser.parse_args(arguments)
    n_files = max(round(SUBJECTS * options.scale / PER_FILE), 2)
    size, model = round(SUBJECTS * options.scale / n_files), MODELS[options.model]
    with TemporaryDirectory() as name:
        folder, spill = Path(name), Path(name, "spill")
        with cluster(spill) as client:
            n_visits = sum(
                client.gather([client.submit(write_file, folder, k, size) for k in range(n_files)])
            )
        print(f"{n_files * size:,} subjects and {n_visits:,} visits, in {n_files} files each.\n\n{HEADER}")
        with cluster(spill):
            tables = [dd.read_parquet(folder / table) for table in ("subjects", "visits")]
            (X, y), reading = watched(
                "`make_cohort`",
                spill,
                lambda: sj.make_cohort(*tables, baseline=["x", "age"], varying=["m1"], **KEYWORDS),
            )
            fitting = watched(f"`{type(model).__name__}.fit`", spill, lambda: model.fit(X, y).summary())[1]
            assert model.converged_
            risk = watched("`predict_risk`", spill, lambda: finished(sj.predict_risk(model, X, **WINDOW)))[0]
            watched("`dynamic_auc`", spill, lambda: sj.dynamic_auc(y, risk, **WINDOW))
    print("", model.summary().head(3).round(4).to_string(), sep="\n")
    if options.model == "joint":
        job = CASES["joint-million"].job
        tenth = measure_python(
            job.prepare, job.make(PBC_SIZE), job.make(n_files * size // 10), [THREADS], Budget(1, 0)
        )
        ratio = (reading + fitting) / (seconds := tenth.median())
        print(f"\nReading and fitting took {ratio:.1f} times the {seconds:.1f} s of a tenth in memory.")
    print(report.machine({"dask": dask.__version__}))


if __name__ == "__main__":
    main()
