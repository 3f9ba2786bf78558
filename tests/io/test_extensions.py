"""A new baseline, frailty law, marker family or estimator is one class, and can be saved at once.

Each here is an existing model in other terms, so that its fit has a known answer.
"""

import json
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import special
from sklearn.base import BaseEstimator

import sksurvjm as sj
from sksurvjm.frailty.laws import LAWS, Continuous
from sksurvjm.frailty.laws._gamma import Gamma
from sksurvjm.hazard import BASELINES, Baseline
from sksurvjm.joint.spec.families import FAMILIES, Gaussian
from sksurvjm.numerics import Array, Flags, Index
from sksurvjm.records import STORED, StoredAs, TrainingData, require, stored
from tests.io.test_damage import members_of, zipped
from tests.io.zoo import fitted, reloaded, saved


@pytest.fixture(autouse=True)
def _forget_the_new_classes():
    before = [(registry, dict(registry)) for registry in (BASELINES, LAWS, FAMILIES, STORED)]
    yield
    for registry, known in before:
        registry.clear()
        registry.update(known)


def add_gompertz():
    @dataclass(frozen=True, eq=False)
    class Gompertz(Baseline, kind="gompertz"):
        unit: float
        breaks = np.zeros(0)
        names = ("log(rate)", "growth")
        constant = np.array([1.0, 0.0])
        _n_nodes = 16

        @classmethod
        def learn(cls, events, knots, origin):
            return cls(float(events.time.mean()))

        def design(self, time):
            return np.stack([np.ones(np.shape(time)), np.asarray(time) / self.unit], axis=-1)


def check_saved(model, X):
    loaded = reloaded(model)
    assert_frame_equal(loaded.summary(), model.summary())
    before, after = (sj.predict_risk_interval(each, X[:5], 1, landmark=0.5) for each in (model, loaded))
    assert before["estimate"].between(0.001, 0.999).all()
    assert_frame_equal(after, before)


def test_a_new_baseline():
    add_gompertz()
    _, _, _, X, y = fitted("cox")
    # A spline with no inner knot is a straight line in time.
    new, known = (
        sj.FrailtyPHRegressor(formula="age", **options).fit(X, y)
        for options in ({"baseline": "gompertz"}, {"baseline": "spline", "knots": 0})
    )
    assert new.log_likelihood_ == pytest.approx(known.log_likelihood_, abs=1e-6)
    check_saved(new, X)


def test_a_new_frailty_law():
    class Doubled(Continuous, name="doubled"):
        """A gamma frailty of standard deviation ``2 * sigma``."""

        def expand(self, events, hazard, sigma):
            parts = Gamma().expand(events, hazard, 2 * sigma)
            return (factor * part for factor, part in zip((1, 1, 2, 1, 2, 4), parts, strict=True))

        def histogram(self, sigma):
            edges, shape = np.linspace(-30, 6, 4097), 1 / (2 * sigma) ** 2
            return edges, np.log(np.diff(special.gammainc(shape, shape * np.exp(edges))) + 1e-300)

    _, _, _, X, y = fitted("gamma")
    new, known = (
        sj.FrailtyPHRegressor(formula="age", cluster="centre", frailty=name).fit(X, y)
        for name in ("doubled", "gamma")
    )
    assert 4 * new.frailty_variance_ == pytest.approx(known.frailty_variance_, rel=1e-4)
    assert_allclose(new.frailties_, known.frailties_, rtol=2e-3)
    check_saved(new, X)


def test_a_new_marker_family_with_a_new_baseline():
    add_gompertz()

    class Precision(Gaussian, name="precision"):
        """Normal errors, reported by their precision."""

        names = ("precision",)

        def report(self, own):
            return np.exp(2 * own), np.diag(2 * np.exp(2 * own))

    subjects, visits, _ = sj.datasets.make_admissions(120, random_state=0)
    X, y = sj.make_cohort(
        subjects, visits, id="id", visit_time="t", event_time="time", event="death", varying=["m"]
    )
    new = sj.JointModelPredictor([sj.Marker("m", family="precision")], baseline="gompertz").fit(X, y)
    known = sj.JointModelPredictor(["m"], baseline="spline", knots=0).fit(X, y)
    assert new.log_likelihood_ == pytest.approx(known.log_likelihood_, abs=1e-2)
    precision, sd = (
        model.summary()["coef"].xs(term, level="term").item()
        for model, term in ((new, "precision(m)"), (known, "residual_sd(m)"))
    )
    assert precision == pytest.approx(sd**-2, rel=1e-3)
    check_saved(new, X)


class Span(NamedTuple):
    first: float
    last: float = np.inf


@dataclass(frozen=True)
class Table:
    spans: dict[str, Span]
    by_number: dict[int, tuple[str, ...]]
    kind: Literal["up", "down"]
    values: Annotated[Array, StoredAs("numbers")]
    places: Index
    chosen: Flags
    labels: pd.Index
    names: frozenset[str]
    ids: TrainingData[list[str] | None] = None
    notes: list[int | str] = field(default_factory=list)

    def _after_load(self):
        require(len(self.values) == len(self.places), "a place for each value")


class Tabulator(BaseEstimator):
    table_: Table
    _total: float | None

    def fit(self, X=None, y=None):
        arrays = np.array([0.5, np.nan]), np.array([3, -1]), np.array([True, False])
        spans, labels = {"a": Span(1.0)}, pd.Index([2, "b"])
        self.table_ = Table(
            spans, {1: ("x", "y")}, "up", *arrays, labels, frozenset("ab"), ["id-1"], [1, "a"]
        )
        self._total = 2.0
        return self


def test_a_new_estimator_and_record():
    model = stored("tabulator")(Tabulator)().fit()
    assert repr(reloaded(model, include_data=True).table_.spans) == repr(model.table_.spans)
    for name, value in vars(reloaded(model, include_data=True).table_).items():
        assert type(value) is type(expected := getattr(model.table_, name))
        assert repr(value) == repr(expected) or value == expected
    assert reloaded(model).table_.ids is None

    members = members_of(saved(model))
    description = json.loads(members["model.json"])

    def loaded():
        return sj.load(zipped(members | {"model.json": json.dumps(description).encode()}))

    # A file from before two fields were added.
    del description["model"]["fitted"]["table"]["notes"], description["model"]["fitted"]["total"]
    assert (loaded().table_.notes, loaded()._total) == ([], None)
    description["model"]["fitted"]["table"]["numbers"]["shape"] = [1]
    with pytest.raises(sj.ModelFileError, match="fitted/table, it must have a place for each value"):
        loaded()


def test_what_a_class_does_not_declare_is_not_lost_in_silence():
    model = stored("tabulator")(Tabulator)().fit()
    model.extra_ = 1
    with pytest.raises(TypeError, match="Tabulator does not declare extra_"):
        saved(model)
    with pytest.raises(ValueError, match="already the stored name"):
        stored("tabulator")(Table)
