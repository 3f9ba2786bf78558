"""Time sksurvjm beside its peers, check that they agree, and print a Markdown table."""

import argparse
import shutil
import subprocess
from collections.abc import Sequence
from functools import cache
from importlib.metadata import packages_distributions, version

from benchmarks import report
from benchmarks.case import PBC_SIZE, R_PACKAGES, Job
from benchmarks.cases import CASES
from benchmarks.measure import THREADS, Budget, Measurement, measure_first_use, measure_python, measure_r

NAMES = [*CASES, "first-use"]


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(NAMES)} (default: all)")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the simulated sizes")
    parser.add_argument("--runs", type=int, default=9, help="the most runs of each side (default: 9)")
    parser.add_argument("--seconds", type=float, default=12, help="start no run after this (default: 12)")
    parser.add_argument(
        "--rscript",
        action="append",
        default=[],
        help="another Rscript, for the R packages that the one on the PATH lacks; may be repeated",
    )
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.cases if name not in NAMES]:
        parser.error(f"no case named {', '.join(unknown)}; choose from {', '.join(NAMES)}")
    if absent := [path for path in options.rscript if not shutil.which(path)]:
        parser.error(f"cannot run {', '.join(absent)}")
    if min(options.scale, options.runs, options.seconds) <= 0:
        parser.error("--scale, --runs and --seconds must be positive")
    return options


def find_r(package: str, rscripts: Sequence[str]) -> tuple[str, str] | None:
    """Return the first Rscript that has a package, and its version."""
    ask = f'cat(format(packageVersion("{package}")), " (R ", format(getRversion()), ")", sep = "")'
    for rscript in filter(shutil.which, rscripts):
        found = subprocess.run([rscript, "-e", ask], capture_output=True, text=True)
        if found.returncode == 0:
            return rscript, found.stdout
    return None


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(arguments)
    names, budget = options.cases or NAMES, Budget(options.runs, options.seconds)
    installed, versions = packages_distributions(), {}

    def size(job: Job) -> int:
        return max(round(job.size * options.scale), PBC_SIZE) if job.size > PBC_SIZE else job.size

    @cache
    def measure(job: Job) -> Measurement | None:
        """Return None for a peer that is not installed."""
        if job.package in R_PACKAGES:
            if not (found := find_r(job.package, ["Rscript", *options.rscript])):
                return None
            rscript, versions[job.package] = found
            return measure_r(rscript, job.prepare, job.make(size(job)), budget)
        threads = [1, THREADS]
        if job.package != "sksurvjm":
            if job.package not in installed:
                return None
            distribution, threads = installed[job.package][0], [THREADS]
            versions[distribution] = version(distribution)
        return measure_python(job.prepare, job.make(PBC_SIZE), job.make(size(job)), threads, budget)

    if cases := [CASES[name] for name in names if name in CASES]:
        print(report.HEADER, flush=True)
        for case in cases:
            mine, other = measure(case.job), measure(case.other)
            if other is not None and case.tolerance is not None:
                case.check(mine.answer, other.answer)
            print(report.case_row(case, size(case.job), mine, other), flush=True)
        print()
    if "first-use" in names:
        print(report.first_use_table(*measure_first_use(), measure(CASES["joint-pbc"].other)), end="\n\n")
    print("Medians, with the number of runs in brackets.", report.machine(versions))


if __name__ == "__main__":
    main()
