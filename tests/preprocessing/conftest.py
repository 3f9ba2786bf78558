import numpy as np
import pandas as pd
import pytest

import sksurvjm as sj


def _cohort(subjects, visits, **options):
    subjects, visits = pd.DataFrame(subjects), pd.DataFrame(visits)
    return sj.make_cohort(
        subjects,
        visits,
        id="id",
        visit_time="t",
        event_time="exit",
        event="event",
        entry_time="entry" if "entry" in subjects else None,
        baseline=[name for name in subjects if name not in ("id", "exit", "event", "entry")],
        varying=[name for name in visits if name not in ("id", "t")],
        **options,
    )


def _random_tables(seed, delayed=False, n=8):
    """Times on a lattice of halves, so that visits, entries, exits and landmarks often coincide."""
    rng = np.random.default_rng(seed)
    halves = rng.integers(2, 13, n)
    subjects = pd.DataFrame(
        {
            "id": rng.permutation(n) + 10,
            "exit": halves / 2,
            "event": rng.random(n) < 0.6,
            "age": rng.random(n),
        }
    )
    if delayed:
        subjects["entry"] = rng.integers(0, halves) / 2
    visits = pd.DataFrame(
        [
            (who, k / 2, rng.normal() if rng.random() < 0.7 else np.nan, rng.normal())
            for who, last in zip(subjects["id"], halves, strict=True)
            for k in range(-2, last + 1)
            if rng.random() < 0.35 or (k == 0 and who == 10)
        ],
        columns=["id", "t", "x", "z"],
    )
    return subjects, visits


@pytest.fixture(scope="session")
def cohort():
    return _cohort


@pytest.fixture(scope="session")
def random_tables():
    return _random_tables


@pytest.fixture(scope="session")
def recurrent():
    """Subject a recurs at 2 and 5, is away from 5 to 7 and has a last event at 9; b enters at 1."""
    table = pd.DataFrame(
        [
            ("a", 0, 2, 1, 0.0),
            ("a", 2, 5, 1, 1.0),
            ("a", 7, 9, 1, 1.0),
            ("b", 1, 3, 0, 0.0),
            ("b", 4, 8, 0, 0.0),
        ],
        columns=["id", "start", "stop", "event", "x"],
    )
    return table, *sj.from_start_stop(
        table, id="id", start="start", stop="stop", event="event", varying=["x"], recurrent=True
    )
