"""The scenarios with unseen transitions. Hazards are constant, so the truth is a matrix exponential."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import expm

import sksurvjm as sj
from validation.scoring import HORIZON, LANDMARK, NEW_SUBJECTS, Replicate, score_interval, score_parameters

END = 10.0
NAMES = {"id": "id", "event_time": "exit", "event": "death", "baseline": ["x", "z"]}


def draw_paths(rates: np.ndarray, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Return every stay of subjects who have these matrices of rates, and their deaths: the last state."""
    n, size = rates.shape[:2]
    who, now, state, death = np.arange(n), np.zeros(n), np.zeros(n, dtype=int), np.full(n, np.inf)
    stays = []
    while len(who):
        stays.append(pd.DataFrame({"id": who, "t": now, "state": state}))
        waits = rng.exponential(size=(len(who), size)) / np.maximum(rates[who, state], 1e-300)
        now, state = now + waits.min(axis=1), waits.argmin(axis=1)
        death[who[state == size - 1]] = now[state == size - 1]
        who, now, state = (each[(state < size - 1) & (now < END)] for each in (who, now, state))
    return pd.concat(stays).sort_values("t"), death


class Grades:
    """Three grades that are seen about every year and a half, with a way back from the second."""

    rival = ""
    STATES: tuple[str, ...] = ("1", "2", "3", "death")
    RATES = np.array([[0, 0.25, 0, 0.05], [0.2, 0, 0.25, 0.1], [0, 0, 0, 0.25], [0, 0, 0, 0]])
    # The coefficients of x, which is 0 or 1. That of z is 0.3 in every transition.
    COEF = np.array([[0, 0.5, 0, 0], [-0.3, 0, 0.4, 0], [0, 0, 0, 0.3], [0, 0, 0, 0]])
    SPACING = 1.5

    def __init__(self, n_subjects: int, population: int, rng: np.random.Generator) -> None:
        self.n_subjects = n_subjects

    def rates(self, subjects: pd.DataFrame) -> np.ndarray:
        x, z = (subjects[name].to_numpy()[:, None, None] for name in "xz")
        return self.RATES * np.exp(self.COEF * x + 0.3 * z)

    def tables(self, n: int, rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        """Return the subjects, the state at each examination, and the true stays."""
        subjects = pd.DataFrame({"id": np.arange(n), "x": rng.integers(0, 2, n), "z": rng.normal(size=n)})
        stays, death = draw_paths(self.rates(subjects), rng)
        subjects = subjects.assign(exit=np.minimum(death, END), death=death < END)
        gaps = self.SPACING * rng.uniform(0.6, 1.4, (n, 12)) * (np.arange(12) > 0)
        times = np.cumsum(gaps, axis=1)
        held = times < subjects["exit"].to_numpy()[:, None]
        visits = pd.DataFrame({"id": np.nonzero(held)[0], "t": times[held]}).sort_values("t")
        return subjects, pd.merge_asof(visits, stays, on="t", by="id").sort_values(["id", "t"]), stays

    def cohort(self, subjects: pd.DataFrame, visits: pd.DataFrame) -> tuple[Any, ...]:
        moves = [(self.STATES[a], self.STATES[b]) for a, b in np.argwhere(self.RATES[:, :-1])]
        grades = visits.assign(state=visits["state"] + 1)
        return sj.make_cohort(subjects, grades, **NAMES, visit_time="t", state="state", transitions=moves)

    def draw(self, n: int, rng: np.random.Generator) -> tuple[Any, ...]:
        """Return `X`, `y`, and each subject's last sighting by the landmark."""
        subjects, visits, _ = self.tables(n, rng)
        return *self.cohort(subjects, visits), visits[visits["t"] <= LANDMARK].groupby("id").last()

    def replicate(self, rng: np.random.Generator) -> Replicate:
        X, y, _ = self.draw(self.n_subjects, rng)
        model = sj.FrailtyPHRegressor(shared="z").fit(X, y)
        truth = {
            (f"{self.STATES[a]} -> {self.STATES[b]}", "x"): self.COEF[a, b]
            for a, b in np.argwhere(self.RATES)
        }
        scores = score_parameters(model.summary(), {("shared", "z"): 0.3} | truth)

        new, exits, seen = self.draw(4 * NEW_SUBJECTS, rng)
        unsure = (exits["time"] > LANDMARK) & (seen["t"] < LANDMARK) & (seen["state"] < len(self.STATES) - 2)
        new = new[unsure][:NEW_SUBJECTS]
        rates, seen = self.rates(new), seen.loc[new.index]
        generator = rates - rates.sum(axis=2)[:, :, None] * np.eye(len(self.STATES))
        held = expm((LANDMARK - seen["t"].to_numpy())[:, None, None] * generator)[
            np.arange(len(new)), seen["state"], :-1
        ]
        states = np.einsum("ns,nst->nt", held / held.sum(axis=1)[:, None], expm(HORIZON * generator)[:, :-1])
        found = sj.predict_states_interval(model, new, LANDMARK + HORIZON, landmark=LANDMARK)
        for k in (1, -1):
            own = found.xs(self.STATES[k], level="state")
            scores.append(score_interval(f"probability of state {self.STATES[k]}", states[:, k], own))
        return Replicate(model.converged_, model.at_boundary_, y["event"].sum(), scores, [])


class Dementia(Grades):
    """An illness that is looked for about every two years. `x` makes it deadlier, but no more likely."""

    STATES = ("start", "ill", "death")
    RATES = np.array([[0, 0.1, 0.04], [0, 0, 0.15], [0, 0, 0]])
    COEF = np.array([[0, 0, 0], [0, 0, 1.4], [0, 0, 0]])
    SPACING = 2.0

    def cohort(self, subjects: pd.DataFrame, visits: pd.DataFrame, **options: Any) -> tuple[Any, ...]:
        clear, found = (
            visits[visits["state"] == 0].groupby("id")["t"].max(),
            visits[visits["state"] == 1].groupby("id")["t"].min(),
        )
        subjects = subjects.assign(
            ill=subjects["id"].isin(found.index), time=found.combine_first(clear), after=clear
        )
        return sj.make_cohort(
            subjects, visits, **NAMES, visit_time="t", events={"ill": ("time", "ill", "after")}, **options
        )


class ShorterFollowUp(Dementia):
    """The same illness with exact times, from a clinic whose follow-up ends before that for death."""

    def draw(self, n: int, rng: np.random.Generator) -> tuple[Any, ...]:
        subjects, _, stays = self.tables(n, rng)
        onset = stays[stays["state"] == 1].set_index("id")["t"].reindex(subjects.index, fill_value=np.inf)
        clinic = np.minimum(rng.uniform(0, END, n), subjects["exit"])
        subjects = subjects.assign(time=np.minimum(onset, clinic), ill=onset <= clinic)
        seen = pd.DataFrame(
            {
                "t": np.minimum(subjects["time"], LANDMARK),
                "state": 1 * (subjects["ill"] & (onset <= LANDMARK)),
            }
        )
        return *sj.make_cohort(subjects, **NAMES, events={"ill": ("time", "ill")}), seen


class JointDementia(Dementia):
    """`z` is now the true level of a marker, which is measured with noise at each examination."""

    def replicate(self, rng: np.random.Generator) -> Replicate:
        subjects, visits, _ = self.tables(self.n_subjects, rng)
        visits["m"] = rng.normal(subjects["z"].to_numpy()[visits["id"]], 0.5)
        X, y = self.cohort(subjects, visits, varying=["m"])
        model = sj.JointModelPredictor(["m"], trajectory="1", random="1").fit(X.drop(columns="z"), y)
        parts = {f"{self.STATES[a]} -> {self.STATES[b]}": self.COEF[a, b] for a, b in np.argwhere(self.RATES)}
        truth = {(part, "x"): coef for part, coef in parts.items()} | {
            (part, "value(m)"): 0.3 for part in parts
        }
        return Replicate(
            model.converged_,
            model.at_boundary_,
            y["event"].sum(),
            score_parameters(model.summary(), truth),
            [],
        )
