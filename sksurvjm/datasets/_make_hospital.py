"""A simulated hospital, as its database would give it on a date."""

from datetime import date

import numpy as np
import pandas as pd

_LONGEST_STAY = 24 * 30
# By test: the hours between samples, the mean hours until the result is in, and on the log scale its usual
# value, its change with severity and its noise.
_TESTS = {
    "heart_rate": (6, 0.0, np.log(82), 0.10, 0.06),
    "creatinine": (24, 2.0, np.log(90), 0.25, 0.15),
    "lactate": (12, 1.0, np.log(1.4), 0.35, 0.15),
}


def make_hospital(
    n_stays: int = 2000,
    *,
    start: str | date = "2024-01-01",
    extract: str | date = "2024-07-01",
    random_state: int | np.random.Generator | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Simulate the stays on a hospital's wards, and their patients' test results.

    Each stay has a severity that wanders from hour to hour. It raises three tests and the hazard of transfer
    to intensive care, and lowers the hazard of going home. Age raises the first hazard too, and the site has
    no effect. About one stay in five is a readmission.

    Parameters
    ----------
    n_stays : int, default=2000
    start, extract : str or date
        Stays begin between these dates. The tables hold only what was known at the second.
    random_state : int or numpy.random.Generator, optional

    Returns
    -------
    stays : pandas.DataFrame
        ``stay``, ``patient``, ``site``, ``age``, ``admitted``, ``left`` and ``outcome`` ("icu" or "home").
        The last two are empty for a stay that is still open.
    results : pandas.DataFrame
        ``patient``, ``test``, ``value``, when it was ``taken`` and when it was ``reported``.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> stays, results = sj.datasets.make_hospital(200, random_state=0)
    >>> list(results)
    ['patient', 'test', 'value', 'taken', 'reported']
    """
    rng, first, last = np.random.default_rng(random_state), pd.Timestamp(start), pd.Timestamp(extract)
    if n_stays < 1 or last <= first:
        raise ValueError("n_stays must be at least 1, and extract must be after start.")
    begins = np.sort(rng.uniform(0, (last - first) / pd.Timedelta(hours=1), n_stays))
    # A readmission continues the patient of a stay that has surely ended, and that no other continues.
    patient, earlier = np.arange(n_stays), np.searchsorted(begins, begins - _LONGEST_STAY - 1) - 1
    again = np.flatnonzero((rng.random(n_stays) < 0.25) & (earlier >= 0))
    for stay in again[np.unique(earlier[again], return_index=True)[1]]:
        patient[stay] = patient[earlier[stay]]
    age = rng.normal(68, 13, n_stays).clip(18, 99).round()[patient]

    severity, hours, icu = (
        rng.normal(size=n_stays),
        np.full(n_stays, float(_LONGEST_STAY)),
        np.zeros(n_stays, bool),
    )
    here, samples = np.arange(n_stays), []
    for hour in range(_LONGEST_STAY):
        for test, (every, delay, usual, slope, noise) in _TESTS.items():
            if hour % every == 0:
                value = np.exp(usual + slope * severity[here] + noise * rng.normal(size=len(here)))
                wait = rng.exponential(delay, len(here))
                samples.append(
                    (here, np.full(len(here), test), value.round(2), np.full(len(here), hour), wait)
                )
        to_icu = rng.exponential(2500 * np.exp(-1.5 * severity[here] - 0.02 * (age[here] - 68)))
        ends = np.minimum(to_icu, rng.exponential(80 * np.exp(0.5 * severity[here])))
        gone = ends < 1
        hours[here[gone]], icu[here[gone]] = hour + ends[gone], (ends == to_icu)[gone]
        here = here[~gone]
        severity[here] = 0.99 * severity[here] + np.sqrt(1 - 0.99**2) * rng.normal(size=len(here))

    def dates(hour: np.ndarray) -> pd.Series:
        return pd.Series(first + pd.to_timedelta(np.floor(60 * hour), "min"))

    begins = np.floor(60 * begins) / 60 + 1e-6
    left = dates(begins + np.maximum(hours, 1 / 60))
    stays = pd.DataFrame({"stay": np.arange(n_stays) + 1, "patient": patient + 1})
    stays["site"], stays["age"] = rng.choice(["north", "south"], n_stays)[patient], age
    stays["admitted"], stays["left"] = dates(begins), left.where(left <= last)
    stays["outcome"] = pd.Series(np.where(icu, "icu", "home")).where(left <= last)
    owner, tests, values, taken, waits = map(np.concatenate, zip(*samples, strict=True))
    results = pd.DataFrame({"patient": patient[owner] + 1, "test": tests, "value": values})
    results["taken"], results["reported"] = dates(begins[owner] + taken), dates(begins[owner] + taken + waits)
    return stays, results[results["reported"] <= last].sort_values(
        "reported", kind="stable", ignore_index=True
    )
