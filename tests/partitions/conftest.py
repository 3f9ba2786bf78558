import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import sksurvjm as sj


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


class Registry:
    """Tables with all that differs between partitions: rare levels, ties, late entry and exits at entry."""

    keywords = {  # noqa: RUF012
        "id": "id",
        "visit_time": "day",
        "event_time": "exit",
        "event": "status",
        "event_codes": {"alive": 0, "died": 1, "moved": 2},
        "entry_time": "entry",
        "baseline": ["age", "region", "sex"],
        "varying": ["marker", "stroke"],
    }

    def __init__(self, n=500, seed=0):
        rng = np.random.default_rng(seed)
        level, slope, age = rng.normal(size=n), rng.normal(0, 3e-4, n), rng.normal(60, 10, n).round()
        entry = np.where(rng.random(n) < 0.3, rng.integers(1, 300, n), 0)
        stays = rng.exponential([[1500], [5000], [2500]], (3, n)) / np.exp(
            [0.6 * level + 0.03 * (age - 60), 0 * age, 0 * age]
        )
        stay = np.minimum(np.ceil(stays.min(axis=0)), 2000)
        stay[:3] = 0
        region = rng.choice(["north", "south", "west"], n).astype(object)
        status = np.where(stay < 2000, np.array(["died", "moved", "alive"])[stays.argmin(axis=0)], "alive")
        region[10:16], status[10:14] = "isles", ["died", "died", "moved", "moved"]
        status[:2] = "died"
        self.subjects = pd.DataFrame(
            {
                "id": np.arange(n),
                "age": age,
                "region": region,
                "sex": rng.choice(["f", "m"], n),
                "entry": entry,
            }
        ).assign(exit=entry + stay, status=status)
        who = np.repeat(np.arange(n), 1 + (entry + stay).astype(int) // 300)
        day = 300 * (np.arange(len(who)) - np.searchsorted(who, who))
        marker = level[who] + slope[who] * day + rng.normal(0, 0.3, len(who))
        stroke = np.where(rng.random(len(who)) < 0.06, 1.0, np.nan)
        visits = pd.DataFrame({"id": who, "day": day, "marker": marker, "stroke": stroke})
        self.visits = visits.sample(frac=1, random_state=0).reset_index(drop=True)

    def in_memory(self, **keywords):
        return sj.make_cohort(self.subjects, self.visits, **self.keywords | keywords)

    def tables(self, n_partitions):
        return dd.from_pandas(self.subjects, 2), dd.from_pandas(self.visits, n_partitions)

    def partitioned(self, n_partitions=4, **keywords):
        with dask.config.set(scheduler="synchronous"):
            return sj.make_cohort(*self.tables(n_partitions), **self.keywords | keywords)


@pytest.fixture(scope="session")
def make_registry():
    return Registry


@pytest.fixture(scope="session")
def registry():
    return Registry()


@pytest.fixture(scope="session")
def whole(registry):
    return registry.in_memory()


@pytest.fixture(scope="session")
def parts(registry):
    return registry.partitioned()
