"""The measurements as Markdown."""

import platform
import re
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from joblib import cpu_count

from benchmarks.case import Case
from benchmarks.measure import FIRST_USE_RUNS, THREADS, Measurement

FIRST_FIT = 4.5  # the most that a fit with an empty cache may take, in fits of the peer
HEADER = (
    "| Work | Ours, 1 thread | Ours, 2 threads | Peak memory | Against | Its time | Its memory "
    "| Ratio | Target | Met |\n|---|--:|--:|--:|---|--:|--:|--:|---|---|"
)


def case_row(case: Case, size: int, mine: Measurement, other: Measurement | None) -> str:
    """Return a line of the table; `other` is None if the peer is not installed."""
    cells = [case.title.format(size), _median(mine, 1), _median(mine, THREADS), _memory(mine), case.against]
    is_peer = case.other.package != case.job.package
    target = f"{'at least' if is_peer else 'at most'} {case.target:g}" if case.target else ""
    target += ", in memory too" * case.memory_too
    target += f"{'; ' * bool(target)}under {case.gigabytes:g} GB" if case.gigabytes else ""
    if other is None:
        return _row(*cells, f"skipped: {case.other.package} is not installed", "", "", target, "")
    if is_peer:
        ratio = other.median() / mine.median()
        text, met = f"{_figure(ratio)} times as fast", ratio >= (case.target or 0)
    else:
        ratio = mine.median() / other.median()
        text, met = f"{_figure(ratio)} times as long", ratio <= (case.target or ratio)
    met &= not case.memory_too or mine.peak <= case.target * other.peak
    met &= case.gigabytes is None or mine.peak < 1e9 * case.gigabytes
    return _row(*cells, _median(other, THREADS), _memory(other), text, target, _met(met) if target else "")


def first_use_table(first: Mapping[str, float], later: Mapping[str, float], peer: Measurement | None) -> str:
    target, met = "skipped: surpyval is not installed", ""
    if peer is not None:
        fits = first["first fit"] / peer.median()
        target = f"{_figure(fits)} SurPyval fits; at most {FIRST_FIT:g}"
        met = _met(fits <= FIRST_FIT)
    lines = [
        "| Fresh process, PBC | Import | First fit | Second fit | The first fit, and its target | Met |",
        "|---|--:|--:|--:|---|---|",
        _row("Empty cache (1)", *map(_time, first.values()), target, met),
        _row(f"Filled cache ({FIRST_USE_RUNS})", *map(_time, later.values()), "", ""),
    ]
    return "\n".join(lines)


def machine(peers: Mapping[str, str]) -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    ours = {name: version(name) for name in ("sksurvjm", "numpy", "scipy", "pandas", "numba")}
    versions = {"Python": platform.python_version(), **ours, **peers}
    return (
        f"{found[1] if found else platform.machine()}, {cpu_count()} cores, {platform.system()}. "
        f"{', '.join(f'{name} {number}' for name, number in versions.items())}."
    )


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _figure(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


def _time(seconds: float) -> str:
    return f"{_figure(seconds)} s" if seconds >= 1 else f"{_figure(1000 * seconds)} ms"


def _median(measurement: Measurement, threads: int) -> str:
    return f"{_time(measurement.median(threads))} ({len(measurement.seconds[threads])})"


def _memory(measurement: Measurement) -> str:
    return f"{measurement.peak / 1e6:,.0f} MB"


def _met(met: bool) -> str:
    return "yes" if met else "**no**"
