import numpy as np
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import integrate, special, stats

from sksurvjm import datasets


@pytest.mark.parametrize(
    ("name", "unit", "event", "counts"),
    [
        ("heart", "id", "event", (172, 103, 75)),
        ("kidney", "id", "status", (76, 38, 58)),
        ("cgd", "id", "status", (203, 128, 76)),
        ("rats", "litter", "status", (300, 100, 42)),
    ],
)
def test_published_counts(name, unit, event, counts):
    table = getattr(datasets, f"load_{name}")()
    assert (len(table), table[unit].nunique(), table[event].sum()) == counts


def test_derived_columns():
    pbc = datasets.load_pbc()
    assert (len(pbc), pbc["id"].nunique(), pbc.groupby("id")["death"].first().sum()) == (1945, 312, 140)
    assert_allclose(
        pbc.loc[1, ["year", "years", "log_bili"]].tolist(), [192 / 365.25, 400 / 365.25, np.log(21.3)]
    )
    assert datasets.load_kidney()["female"].sum() == 56
    assert datasets.load_rats()["male"].sum() == 150
    assert datasets.load_cgd().groupby("id")[["interferon", "female"]].first().sum().tolist() == [63, 24]


def test_a_seed_repeats_a_simulation():
    assert_frame_equal(*(datasets.make_joint(50, random_state=1)[1] for _ in range(2)))
    assert_frame_equal(*(datasets.make_frailty(50, random_state=1) for _ in range(2)))


def hazard(truth, subjects, i, cause, t):
    """The hazard, rebuilt from the published coefficients and random effects alone."""
    coef = truth.coef[f"hazard {cause}"]
    log_ratio = coef["x"] * subjects["x"][i] + coef["age"] * subjects["age"][i]
    for name, effects in zip(truth.families, truth.random_effects[i].reshape(-1, 2), strict=True):
        log_ratio += coef[f"value({name})"] * (truth.coef[name].to_numpy() + effects) @ [1, t]
    return truth.rate * truth.shape * t ** (truth.shape - 1) * np.exp(log_ratio)


@pytest.mark.parametrize("landmark", [0, 2])
def test_the_true_risk_solves_the_models_equations(landmark):
    subjects, _, truth = datasets.make_joint(2, markers=2, n_causes=2, random_state=0, return_truth=True)

    def flow(t, state):
        rates = state[0] * np.array([hazard(truth, subjects, 1, cause, t) for cause in (1, 2)])
        return [-rates.sum(), *rates]

    solved = integrate.solve_ivp(flow, (landmark, landmark + 3), [1, 0, 0], rtol=1e-7, atol=1e-9).y[1:, -1]
    assert_allclose([truth.risk(landmark, 3, cause)[1] for cause in (1, 2)], solved, rtol=1e-5)


def test_event_times_follow_the_hazard_after_entry():
    subjects, visits, truth = datasets.make_joint(
        40_000, n_causes=2, max_entry=4, random_state=0, return_truth=True
    )
    entry, time = subjects["entry"].to_numpy(), subjects["time"].to_numpy()
    t = entry[:, None] + (time - entry)[:, None] * (np.arange(50) + 0.5) / 50
    for k in (0, 1):
        rate = (
            truth.rate
            * truth.shape
            * t ** (truth.shape - 1)
            * np.exp(truth.level[:, [k]] + truth.trend[:, [k]] * t)
        )
        expected, observed = rate.mean(axis=1) * (time - entry), subjects["event"] == k + 1
        for group in (truth.trend[:, k] > 0, truth.trend[:, k] <= 0):
            assert abs(observed[group].sum() - expected[group].sum()) < 3 * np.sqrt(expected[group].sum())
    assert_allclose(visits.groupby("id")["t"].min(), entry)
    assert (visits.groupby("id")["t"].max() < time).all()
    assert truth.random_effects[:, 0].mean() < -0.02  # the frail tend to fail before entry


def test_each_family_has_the_stated_law():
    families = ["gaussian", "student_t", "bernoulli", "poisson", "negative_binomial", "ordinal"]
    _, visits, truth = datasets.make_joint(5000, markers=families, random_state=0, return_truth=True)
    assert_allclose(np.cov(truth.random_effects.T), truth.covariance, atol=0.06)
    rng = np.random.default_rng(1)
    for k, (name, own) in enumerate(truth.families.items()):
        b, y = truth.random_effects[visits["id"], 2 * k : 2 * k + 2], visits[name].to_numpy()
        m = (
            truth.coef[name].get("Intercept", 0)
            + b[:, 0]
            + (truth.coef[name, "time"] + b[:, 1]) * visits["t"]
        )
        cdf = [
            lambda y, m, p: stats.norm.cdf(y, m, p["sigma"]),
            lambda y, m, p: stats.t.cdf(y, p["df"], m, p["sigma"]),
            lambda y, m, p: stats.bernoulli.cdf(y, special.expit(m)),
            lambda y, m, p: stats.poisson.cdf(y, np.exp(m)),
            lambda y, m, p: stats.nbinom.cdf(y, p["size"], p["size"] / (p["size"] + np.exp(m))),
            lambda y, m, p: special.expit(np.r_[-np.inf, p["thresholds"], np.inf][y + 1] - m),
        ][k]
        uniform = cdf(y, m, own) if k < 2 else rng.uniform(cdf(y - 1, m, own), cdf(y, m, own))
        assert stats.kstest(uniform, "uniform").pvalue > 0.001, own


@pytest.mark.parametrize(
    ("law", "transform"),
    [
        ("gamma", (1 + 0.5 * 2) ** -2),
        ("inverse_gaussian", np.exp(2 * (1 - np.sqrt(1 + 2 * 0.5 * 2)))),
        ("positive_stable", np.exp(-(2 ** (1 / 1.5)))),
        ("lognormal", stats.lognorm(np.sqrt(0.5)).expect(lambda z: np.exp(-2 * z))),
    ],
)
def test_frailties_have_the_laws_laplace_transform(law, transform):
    _, truth = datasets.make_frailty(40_000, 1, frailty=law, random_state=0, return_truth=True)
    assert_allclose(np.exp(-2 * truth.frailties).mean(), transform, atol=0.004)


@pytest.mark.parametrize("recurrent", [False, True])
def test_frailty_events_match_the_intensity_under_truncation(recurrent):
    table, truth = datasets.make_frailty(
        10_000, max_entry=5, recurrent=recurrent, random_state=0, return_truth=True
    )
    start, stop = (table[name] for name in (("start", "stop") if recurrent else ("entry", "time")))
    ratio = truth.frailties[table["cluster"]].to_numpy() * np.exp(table[truth.coef.index] @ truth.coef)
    expected = (ratio * truth.rate * (stop**truth.shape - start**truth.shape)).sum()
    assert abs(table["event"].sum() - expected) < 3 * np.sqrt(expected)
    assert (table.groupby("cluster")["id"].nunique() == 3).all()
    assert table["id"].duplicated().any() == recurrent
    assert truth.frailties.mean() < 0.8


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (datasets.make_joint, {"markers": ["normal"]}),
        (datasets.make_joint, {"max_entry": 10}),
        (datasets.make_frailty, {"frailty": "beta"}),
        (datasets.make_frailty, {"variance": 0, "cluster_size": 100, "max_entry": 9}),
    ],
)
def test_impossible_requests(make, options):
    with pytest.raises(ValueError, match=r"must be|max_entry"):
        make(**options, random_state=0)
