"""Modified associations, a transform, a limit, a dose and a lag at once, in each kind of event history."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sksurvjm as sj
from tests.joint.brute_force import effects_grid
from tests.joint.cohorts import line_model

COVARIANCE, SD, LIMIT, X_VALUE = [[0.5, 0.03], [0.03, 0.04]], 0.4, 1.1, 0.7
B, MASS = effects_grid(COVARIANCE, size=61, reach=7)
VISITS = pd.DataFrame(
    {"t": [0, 1.0, 2.0, 3.0, 4.0], "m": [np.nan, 0.0, 2.5, 3.1, 6.0], "dose": [1.0, 3.0, 3.0, 2.0, 0.0]}
)
ENTRY, ILL, EXIT = 0.8, 2.2, 4.5
FORMULA = "value(m) * x + value(m):time + slope(m):x + area(m):x:time"
TERMS = [
    "x",
    "value(log(m))",
    "value(log(m)):x",
    "value(log(m)):time",
    "slope(log(m)):x",
    "area(log(m)):x:time",
]
COEF = np.array(
    [[0.3, 0.8, -0.3, -0.05, 1.0, 0.02], [-0.2, 0.2, 0.3, 0.04, -1.0, -0.03], [0, 0.5, 0.1, 0, 2, 0.01]]
)
RATES = [0.05, 0.08, 0.12]
NODES, WEIGHTS = np.polynomial.legendre.leggauss(8)


def model_of(parts, lag, **options):
    coef, rates = [dict(zip(TERMS, row, strict=True)) for row in COEF], [{"rate": rate} for rate in RATES]
    return sj.JointModelPredictor.from_parameters(
        dict(zip(parts, coef, strict=False)),
        marker_parameters={
            "m": {"Intercept": 0.9, "time": 0.2, "dose": -0.2, "time:dose": 0.03, "residual_sd": SD}
        },
        baseline_parameters=dict(zip(parts, rates, strict=False)),
        random_effects_covariance=COVARIANCE,
        markers=[sj.Marker("m", transform="log", lower_limit=LIMIT)],
        formula=FORMULA,
        trajectory="time * dose",
        lag=lag,
        **options,
    )


def subject(event, events=None, visits=VISITS, n=1, **options):
    table = visits.merge(pd.DataFrame({"id": range(1, n + 1)}), how="cross")
    table = table.assign(x=X_VALUE, entry=ENTRY, exit=EXIT, death=event)
    names = {"id": "id", "visit_time": "t", "event_time": "exit", "event": "death", "entry_time": "entry"}
    options |= {"events": events, "event_codes": {code: code for code in range(event + 1)}}
    return sj.make_cohort(table, **names, baseline=["x"], varying=["m", "dose"], **options)


class Truth:
    """The model written out on a grid of random effects, for doses that begin at some times."""

    def __init__(self, lag, starts=VISITS["t"], doses=VISITS["dose"]):
        self.lag, self.starts, self.doses = lag, np.array(starts), np.array(doses)

    def line(self, t):
        dose = self.doses[np.searchsorted(self.starts, t, side="right") - 1]
        return 0.9 + B[:, 0] - 0.2 * dose, 0.2 + B[:, 1] + 0.03 * dose

    def value(self, t):
        level, slope = self.line(t)
        return level + slope * t

    def hazard(self, k, t):
        s = max(t - self.lag, 0)
        level, slope = self.line(max(s - 1e-9, 0))
        edges = [*self.starts[self.starts < s], s]
        area = sum((b - a) * self.value((a + b) / 2) for a, b in pairwise(edges))
        m, x, c = level + slope * s, X_VALUE, COEF[k]
        return RATES[k] * np.exp(
            c[0] * x + (c[1] + c[2] * x + c[3] * t) * m + c[4] * x * slope + c[5] * x * t * area
        )

    def integral(self, function, start, stop):
        edges = np.unique(np.clip([start, stop, *self.starts + self.lag], start, stop))
        return sum(
            (b - a) / 2 * w * function((a + b + (b - a) * u) / 2)
            for a, b in pairwise(edges)
            for u, w in zip(NODES, WEIGHTS, strict=True)
        )

    def survival(self, hazards, start, stop):
        return np.exp(-self.integral(lambda t: sum(self.hazard(k, t) for k in hazards), start, stop))

    def measured(self, until):
        mass = MASS
        for t, m in VISITS[["t", "m"]].dropna().query("t <= @until").to_numpy():
            law = stats.lognorm(SD, scale=np.exp(self.value(t)))
            mass = mass * (law.cdf(LIMIT) if m <= LIMIT else law.pdf(m))
        return mass


# From a landmark at 3, the plan replaces the dose that was really given at 4.
PLAN, PLANNED = pd.DataFrame({"time": [3.6], "dose": [5.0]}), ([0, 1, 3, 3.6], [1, 3, 2, 5])


@pytest.mark.parametrize("lag", [0, 0.5])
def test_competing_causes_with_delayed_entry(lag):
    model, (X, y), truth = model_of(["hazard 1", "hazard 2"], lag), subject(2), Truth(lag)
    joint = truth.measured(EXIT) @ (truth.survival([0, 1], 0, EXIT) * truth.hazard(1, EXIT))
    expected = np.log(joint / (MASS @ truth.survival([0, 1], 0, ENTRY)))
    assert model.log_likelihood(X, y).item() == pytest.approx(expected, abs=1e-4)

    posterior = truth.measured(3) * truth.survival([0, 1], 0, 3)
    posterior /= posterior.sum()
    for path, future in (None, Truth(lag, [0, 1, 3], [1, 3, 2])), (PLAN, Truth(lag, *PLANNED)):
        first = future.integral(lambda t, f=future: f.hazard(0, t) * f.survival([0, 1], 3, t), 3, 6)
        risk = sj.predict_risk(model, X, horizon=3, landmark=3, cause=1, path=path)
        assert risk.item() == pytest.approx(posterior @ first, abs=1e-4)
        forecast = model.predict_markers(sj.as_of(X, 3), [2, 5], path=path)["mean"]
        means = [posterior @ np.exp(future.value(t) + SD**2 / 2) for t in (2, 5)]
        np.testing.assert_allclose(forecast, means, rtol=3e-3)


@pytest.mark.parametrize("lag", [0, 0.5])
def test_illness_and_death_with_delayed_entry(lag):
    model, truth = model_of(["start -> ill", "start -> death", "ill -> death"], lag), Truth(lag)
    X, y = subject(1, pd.DataFrame({"id": [1], "time": [ILL], "event": ["ill"]}))
    fell_ill = truth.survival([0, 1], 0, ILL) * truth.hazard(0, ILL)
    joint = truth.measured(EXIT) @ (fell_ill * truth.survival([2], ILL, EXIT) * truth.hazard(2, EXIT))
    expected = np.log(joint / (MASS @ truth.survival([0, 1], 0, ENTRY)))
    assert model.log_likelihood(X, y).item() == pytest.approx(expected, abs=1e-4)

    posterior = truth.measured(3) * fell_ill * truth.survival([2], ILL, 3)
    alive = posterior @ Truth(lag, *PLANNED).survival([2], 3, 6) / posterior.sum()
    risk = sj.predict_risk(model, X, horizon=3, landmark=3, path=PLAN)
    assert risk.item() == pytest.approx(1 - alive, abs=1e-4)


def test_recurrences_with_a_frailty_and_delayed_entry():
    frailty, truth = {"variance": 0.5, "power": 0.7}, Truth(0.5)
    model = model_of(["stay", "death"], 0.5, recurrent=["stay"], frailty_parameters=frailty)
    X, y = subject(1, pd.DataFrame({"id": 1, "time": [1.5, ILL], "event": "stay"}), recurrent=["stay"])
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    z = np.exp(nodes * 0.5**0.5)[:, None]
    stays = z**2 * truth.hazard(0, 1.5) * truth.hazard(0, ILL) * truth.survival([0], ENTRY, EXIT) ** z
    death = z**0.7 * truth.hazard(1, EXIT) * truth.survival([1], 0, EXIT) ** z**0.7
    entered = weights @ truth.survival([1], 0, ENTRY) ** z**0.7 @ MASS
    expected = np.log(weights @ (stays * death) @ truth.measured(EXIT) / entered)
    assert model.log_likelihood(X, y).item() == pytest.approx(expected, abs=1e-4)


def test_one_published_baseline_serves_every_cause():
    model = line_model([{"value(m)": 0.8}, {"value(m)": 0.1}])
    assert model.baseline_parameters_ == [pytest.approx({"rate": 0.05, "shape": 1.4})] * 2


def test_simulated_histories_have_the_probabilities_of_the_model():
    model, truth, n = model_of(["start -> ill", "start -> death", "ill -> death"], 0.5), Truth(0.5), 1500
    X, y = model.simulate(subject(1, n=n)[0], EXIT, random_state=0)

    def alive(t):
        def through_illness(u):
            return truth.survival([0, 1], 0, u) * truth.hazard(0, u) * truth.survival([2], u, t)

        return MASS @ (truth.survival([0, 1], 0, t) + truth.integral(through_illness, 0, t))

    for count, share in (len(X), alive(ENTRY)), ((y["event"] == 0).sum(), alive(EXIT)):
        assert abs(count - n * share) < 3 * np.sqrt(n * share * (1 - share))


def test_a_limit_in_single_precision_is_still_the_limit():
    model, visits = model_of(["hazard"], 0), VISITS.assign(m=VISITS["m"].clip(lower=LIMIT))
    found = model.log_likelihood(*subject(1, visits=visits.astype({"m": "float32"})))
    assert found.item() == pytest.approx(model.log_likelihood(*subject(1)).item(), abs=1e-5)


def test_a_draw_or_a_forecast_beyond_a_limit_is_exactly_the_limit():
    model = line_model({"value(log(m))": 0.0}, marker={"transform": "log", "lower_limit": 3.0})
    drawn = model.simulate(subject(1, n=20)[0], EXIT, random_state=0)[0]
    assert model._measurements(drawn)["m"].min() == 3
    assert model.predict_markers(subject(1)[0], [1])["new_lower"].item() == 3


@pytest.mark.parametrize(("association", "lag"), [("value", 0.5), ("area", 0)])
def test_a_dose_that_is_needed_before_entry_names_the_remedy(association, lag):
    late = VISITS.assign(t=VISITS["t"].clip(lower=ENTRY))
    options = {"own": {"dose": -0.3, "residual_sd": 0.4}, "trajectory": "time + dose", "lag": lag}
    model = line_model({f"{association}(m)": 0.4}, association=association, pre_entry="entrants", **options)
    with pytest.raises(sj.DataError, match=r"'dose' is needed before.*subjects 1.*first_value"):
        model.log_likelihood(*subject(1, visits=late))


def test_a_published_association_is_drawn_over_the_range_of_its_marker():
    display = sj.EffectDisplay.from_estimator(
        line_model({"value(m)": 0.8}, own={"Intercept": 40.0, "residual_sd": 0.4}), subject(1)[0], "value(m)"
    )
    values = display.table.index.get_level_values(-1)
    np.testing.assert_allclose(
        [values.min(), values.max()], stats.norm.interval(0.95, 40, 0.8**0.5), atol=0.01
    )
