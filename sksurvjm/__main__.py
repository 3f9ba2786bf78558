"""``python -m sksurvjm compile`` fills the cache of compiled kernels, as when building a container image."""

import argparse
import warnings
from functools import partial

import sksurvjm as sj
from sksurvjm.joint import compile_shapes
from sksurvjm.numerics import kernels_are_cached, unused_kernels


def compile_kernels() -> None:
    """Run a small fit or prediction of each kind that has kernels of its own."""
    compile_shapes()
    subjects, visits, events = sj.datasets.make_admissions(80, random_state=0)
    cohort = partial(
        sj.make_cohort, subjects, visits, id="id", visit_time="t", event_time="time", event="death"
    )
    X, y = cohort(baseline=["x", "age"], varying=["m"])
    joint = sj.JointModelPredictor(["m"], baseline="weibull").fit(X, y)
    sj.predict_risk(joint, X, 1, landmark=1)
    joint.score(X, y)
    wandering = sj.JointModelPredictor([sj.Marker("m", process="brownian")], "ns(value(m), 2)", max_iter=1)
    wandering.fit(X, y).residuals(X, y, kind="marker")
    sj.LandmarkBuilder([1], 1, features=["sum", "min", "slope"], lookback=1).fit_transform(X, y)

    rows = sj.StartStopSplitter().fit_transform(X, y)
    sj.FrailtyPHRegressor(alpha=1, l1_ratio=1).fit(rows, y)
    X, y = cohort(baseline=["x"], events=events, recurrent=["admission"])
    sj.FrailtyPHRegressor().fit(sj.StartStopSplitter().fit_transform(X, y), y)
    colon, relapse = sj.datasets.load_colon().head(200), {"relapse": ("recurrence_time", "recurrence")}
    X, y = sj.make_cohort(
        colon, id="id", visit_time=None, event_time="time", event="death", baseline=["age"], events=relapse
    )
    sj.predict_risk(sj.FrailtyPHRegressor(formula="age + age:log(time)").fit(X, y), X[:2], 365, landmark=0)
    spells = colon.assign(after=colon["recurrence_time"] / 2, node4=1 + colon["node4"])
    onset = {"relapse": ("recurrence_time", "recurrence", "after")}
    X, y = sj.make_cohort(spells, id="id", event_time="time", event="death", events=onset)
    sj.FrailtyPHRegressor(baseline="exponential").fit(X, y)
    y = y.assign(event=y["event"] * spells["node4"].to_numpy(), after=y["time"].where(y["event"]) / 2)
    sj.FrailtyPHRegressor(baseline="exponential").fit(
        spells[["age"]].set_axis(y.index), y[["event", "time", "after"]]
    )
    rats = sj.datasets.load_rats().rename(columns={"status": "event"})
    for frailty in ("gamma", "lognormal"):
        sj.FrailtyPHRegressor(frailty, cluster="litter").fit(rats[["rx", "litter"]], rats[["event", "time"]])
    sj.FrailtyPHRegressor(cluster=["litter", "sex"]).fit(
        rats[["rx", "litter", "sex"]], rats[["event", "time"]]
    )


def main() -> None:
    """Read the command line, and run the command."""
    parser = argparse.ArgumentParser(prog="python -m sksurvjm")
    parser.add_argument("command", choices=["compile"], help="compile every kernel into numba's cache")
    parser.parse_args()
    with warnings.catch_warnings(action="ignore"):
        compile_kernels()
    if missed := unused_kernels():
        parser.exit(1, f"compile_kernels() needs a call that reaches {', '.join(missed)}.\n")
    if not kernels_are_cached():
        parser.exit(
            1, "No cache directory can be written, so nothing was kept. Set NUMBA_CACHE_DIR to one.\n"
        )
    print("Every kernel is compiled and cached.")


if __name__ == "__main__":
    main()
