"""One subject's record, or a trifle in the weights, moves the other subjects' risks little, or is refused.

A threshold that chose between two readings of the data would show as a jump. A random change would seldom
cross it, so each case changes ever more subjects in one way, and bisects for the one who matters most.
"""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, seed, settings, strategies as st
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import sksurvjm as sj

N, CHANGED, END = 400, 16, 6
# One subject is 0.25% of the cohort, and counts for a few times that in a small group or with a large weight.
MOST_MOVED = 0.015


def landmark(last):
    return make_pipeline(sj.LandmarkBuilder([0, 1], 3), SimpleImputer(strategy="median"), last)


MODELS = {
    "cox": lambda: make_pipeline(sj.StartStopSplitter(), sj.FrailtyPHRegressor()),
    "spline": lambda: make_pipeline(sj.StartStopSplitter(), sj.FrailtyPHRegressor(baseline="spline")),
    "landmark": lambda: landmark(sj.FrailtyPHRegressor()),
    "classifier": lambda: landmark(sj.LandmarkPredictor(LogisticRegression())),
    "joint": lambda: make_pipeline(sj.JointModelPredictor(["marker"], "x + diagnosis", random="1")),
}
CLOCKS = {"exact": lambda time: time, "years": np.ceil, "months": lambda time: np.ceil(12 * time) / 12}
SHAPES = st.fixed_dictionaries(
    {
        "state": st.integers(0, 10_000),
        "clock": st.sampled_from(["years", "months", "exact"]),
        "form": st.sampled_from(["one cause", "two causes", "intervals", "relapse"]),
    }
)


def draw_subjects(state, clock, form):
    rng, record = np.random.default_rng(state), CLOCKS[clock]
    x, level, diagnosed = rng.normal(size=N), rng.normal(size=N), rng.random(N) < 0.4
    true = rng.exponential(7, N) / np.exp(0.3 * x + 0.3 * level + 0.7 * diagnosed)
    time, relapse = record(np.minimum(true, END)), record(rng.exponential(6, N))
    return pd.DataFrame(
        {
            "id": range(N),
            "x": x,
            "true": np.minimum(true, END),
            "time": time,
            "event": (true < END) * (1 + (form == "two causes") * (rng.random(N) < 0.3)),
            "after": np.maximum(time - (true < END) * rng.integers(1, 3, N), 0),
            "relapse": relapse,
            "diagnosed": diagnosed,
            "resolved": False,
            "first": level + rng.normal(0, 0.5, N),
            "second": level + rng.normal(0, 0.5, N),
        }
    )


def make_cohort(subjects, form):
    columns = subjects.assign(
        t=0.0, marker=subjects["first"], diagnosis=subjects["diagnosed"].map({True: 1.0})
    )
    again = subjects.assign(t=0.5, marker=subjects["second"], diagnosis=subjects["resolved"].map({True: 0.0}))
    visits = pd.concat([columns, again[again["time"] > 0.5]])[["id", "t", "marker", "diagnosis"]]
    table = subjects.assign(
        relapsed=subjects["relapse"] < subjects["time"],
        relapse=subjects[["relapse", "time"]].min(axis=1),
        after=subjects[["after", "time"]].min(axis=1),
    )
    more = {
        "one cause": {},
        "two causes": {"event_codes": {0: 0, 1: 1, 2: 2}},
        "intervals": {"event_after": "after"},
        "relapse": {"events": {"relapse": ("relapse", "relapsed")}},
    }[form]
    names = {"id": "id", "visit_time": "t", "event_time": "time", "event": "event"}
    return sj.make_cohort(table, visits, **names, baseline=["x"], varying=["marker", "diagnosis"], **more)


CHANGES = {
    "an exact time": lambda table: table.assign(time=table["true"], after=np.floor(table["after"] * 0.9)),
    "an exit at entry": lambda table: table.assign(time=0.0, event=1),
    "a longer stay": lambda table: table.assign(time=END + 0.01, after=END + 0.01, event=0),
    "an earlier event": lambda table: table.assign(time=1.0, after=0.0, event=1),
    "a diagnosis that resolves": lambda table: table.assign(resolved=table["diagnosed"]),
}


def risks(kind, subjects, form, weights=None):
    """Return the risks of those whom no change touches, or None if the cohort is refused."""
    model = MODELS[kind]().set_output(transform="pandas")
    given = {} if weights is None else {f"{model.steps[-1][0]}__sample_weight": weights}
    try:
        X, y = make_cohort(subjects, form)
        with warnings.catch_warnings(action="ignore", category=sj.BoundaryWarning):
            model.fit(X, y, **given)
        found = sj.predict_survival(model, X[-40:], [1, 3], landmark=0).to_numpy()
    except sj.DataError:
        return None
    assert np.isfinite(found).all()
    return found


def largest_jump(answer):
    """Return how far one subject's change moves the risks, where it does so most; None if all are refused."""

    def moved(low, high):
        return (
            -1 if answer(low) is None or answer(high) is None else np.abs(answer(high) - answer(low)).mean()
        )

    low, high = 0, CHANGED
    while high - low > 1:
        middle = (low + high) // 2
        low, high = max((low, middle), (middle, high), key=lambda ends: moved(*ends))
    return None if moved(low, high) < 0 else moved(low, high)


def cases(n):
    return settings(max_examples=n, deadline=None, database=None, phases=[Phase.generate])


@pytest.mark.parametrize("kind", MODELS)
def test_one_subject_moves_the_others_little(kind):
    answered = []

    @seed(list(MODELS).index(kind))
    @cases(4)
    @given(st.sampled_from(list(CHANGES)), SHAPES)
    def check(change, shape):
        before = draw_subjects(**shape)
        after = CHANGES[change](before)

        @cache
        def answer(count):
            return risks(kind, pd.concat([after[:count], before[count:]]), shape["form"])

        jump = largest_jump(answer)
        answered.append(jump is not None)
        assert jump is None or jump < MOST_MOVED

    check()
    assert np.mean(answered) > 0.5


@pytest.mark.parametrize("kind", MODELS)
def test_a_trifle_in_the_weights_moves_nothing(kind):
    answered = []

    @seed(list(MODELS).index(kind))
    @cases(2)
    @given(SHAPES)
    def check(shape):
        subjects = draw_subjects(**shape)
        whole = pd.Series(np.where(subjects["event"] > 0, 1.0, 10.0))
        before, after = (risks(kind, subjects, shape["form"], whole * factor) for factor in (1, 1.0001))
        answered.append(before is not None and after is not None)
        assert not answered[-1] or np.abs(after - before).max() < 1e-4

    check()
    assert np.mean(answered) > 0.5
