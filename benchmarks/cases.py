"""What is measured, against what, and the targets."""

from collections.abc import Callable

from benchmarks import (
    curves,
    data,
    fine_gray,
    histories,
    many_markers,
    ours,
    peers,
    real_markers,
    records,
    shipping,
    unseen,
)
from benchmarks.case import PBC_SIZE, Case, Job, beside_peer, growth
from benchmarks.data import Tables
from benchmarks.measure import Work

_ONE_MARKER = Job(ours.joint_weibull, data.one_marker, 10_000)
_SURPYVAL = ("SurPyval", "surpyval", peers.surpyval_joint)


def _beside_straight(
    title: str,
    prepare: Callable[[Tables], Work],
    against: str,
    plain: Callable[[Tables], Work],
    target: float,
) -> Case:
    return Case(title, Job(prepare, data.pbc, PBC_SIZE), against, Job(plain, data.pbc, PBC_SIZE), target)


CASES = {
    "joint": beside_peer(
        "Joint fit, one marker, Weibull, {:,} subjects", _ONE_MARKER, *_SURPYVAL, target=300, tolerance=0.1
    ),
    "joint-pbc": beside_peer(
        "The same on PBC, {:,} subjects",
        Job(ours.joint_weibull, data.pbc, PBC_SIZE),
        *_SURPYVAL,
        target=100,
        tolerance=0.1,
    ),
    "joint-five": Case(
        "Joint fit, five markers, {:,} subjects",
        Job(ours.joint_five, data.five_markers, 10_000),
        "Ours, one marker",
        _ONE_MARKER,
        target=15,
    ),
    "joint-binary": Case(
        "PBC log bilirubin, albumin and ascites (Bernoulli), {:,} subjects",
        Job(ours.joint_with_sign, data.pbc, PBC_SIZE),
        "Ours, without ascites",
        Job(ours.joint_two, data.pbc, PBC_SIZE),
        target=30,
    ),
    "joint-splines": _beside_straight(
        "Three spline markers on PBC", ours.joint_splines, "Ours, three straight", ours.joint_three, 15
    ),
    "joint-student": _beside_straight(
        "Two Student-t markers on PBC", ours.joint_student, "Ours, two Gaussian", ours.joint_two, 30
    ),
    "joint-signs": _beside_straight(
        "PBC log bilirubin and two binary markers with random slopes",
        ours.joint_two_signs,
        "Ours, three Gaussian",
        ours.joint_three,
        30,
    ),
    "joint-million": growth(
        "Joint fit, default baseline, {:,} subjects",
        Job(ours.joint_default, data.one_marker, 1_000_000),
        target=12,
        gigabytes=4,
    ),
    "risk": beside_peer(
        "Risk for {:,} subjects",
        Job(ours.risk, data.histories, 10_000),
        *("SurPyval", "surpyval", peers.surpyval_risk),
        target=100,
        tolerance=0.002,
    ),
    "gamma": beside_peer(
        "Gamma frailty, {:,} rows in clusters of 10, 10 covariates",
        Job(ours.gamma_frailty, data.gamma_clusters, 10_000),
        *("`coxph` with `frailty()`", "survival", "gamma_frailty"),
        target=100,
        tolerance=0.1,
    ),
    # coxme maximises Laplace's approximation of the likelihood.
    "lognormal": beside_peer(
        "Log-normal frailty, {:,} rows",
        Job(ours.lognormal_frailty, data.lognormal_clusters, 10_000),
        *("coxme", "coxme", "lognormal_frailty"),
        target=100,
        tolerance=0.15,
    ),
    "centres": beside_peer(
        "Hospitals, wards and surgeons, {:,} rows",
        Job(ours.centres, data.centres, 20_000),
        *("coxme", "coxme", "centres"),
        target=30,
        tolerance=0.15,
    ),
    "centres-growth": growth(
        "Hospitals, wards and surgeons, {:,} rows", Job(ours.centres, data.centres, 200_000), target=15
    ),
    "gamma-million": growth(
        "Gamma frailty, {:,} rows",
        Job(ours.gamma_frailty, data.gamma_clusters, 1_000_000),
        target=15,
        gigabytes=2,
    ),
    "split": beside_peer(
        "Tables to start-stop rows, {:,} subjects",
        Job(ours.split, data.one_marker, 100_000),
        *("`tmerge`", "survival", "split"),
        target=60,
        tolerance=0.01,
    ),
    "split-lifelines": beside_peer(
        "Tables to start-stop rows, {:,} subjects",
        Job(ours.split, data.one_marker, 1_000),
        *("lifelines", "lifelines", peers.lifelines_split),
        tolerance=0.01,
    ),
    "cox": beside_peer(
        "Time-varying Cox, about {:,} rows",
        Job(ours.cox, data.start_stop, 600_000),
        *("`coxph`", "survival", "cox"),
        target=30,
        tolerance=0.001,
    ),
    "cox-lifelines": beside_peer(
        "Time-varying Cox, about {:,} rows",
        Job(ours.cox, data.start_stop, 12_000),
        *("lifelines", "lifelines", peers.lifelines_cox),
        tolerance=0.001,
    ),
    "changing": beside_peer(
        "Cox with an effect that changes with log time, {:,} subjects",
        Job(ours.changing_effect, data.one_row_each, 5_000),
        *("`coxph` with `tt()`", "survival", "changing_effect"),
        target=20,
        tolerance=0.001,
    ),
    "changing-large": growth(
        "The same, {:,} subjects", Job(ours.changing_effect, data.one_row_each, 100_000), gigabytes=2
    ),
    "metrics-million": growth(
        "AUC and Brier with standard errors, {:,} subjects",
        Job(ours.metrics, data.risks, 1_000_000),
        target=15,
    ),
    "metrics-sksurv": beside_peer(
        "AUC and Brier with standard errors, {:,} subjects",
        Job(ours.metrics, data.risks, 100_000),
        *("scikit-survival (no standard errors)", "sksurv", peers.sksurv_metrics),
        tolerance=1e-6,
    ),
    **real_markers.CASES,
    **many_markers.CASES,
    **curves.CASES,
    **fine_gray.CASES,
    **records.CASES,
    **histories.CASES,
    **unseen.CASES,
    **shipping.CASES,
}
