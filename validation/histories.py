"""The scenarios with events before the exit, and with events that are seen only at examinations."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import expm

import sksurvjm as sj
from validation.scoring import (
    HORIZON,
    LANDMARK,
    NEW_SUBJECTS,
    Replicate,
    Score,
    score_accuracy,
    score_interval,
    score_parameters,
    score_risks,
    true_accuracy,
)

POOL = 2_000  # the new subjects whose true predictions are computed, once


class _History:
    """With `joint`, the marker acts on the hazards and is modelled; otherwise it does neither."""

    rival = ""

    def __init__(
        self, n_subjects: int, population: int, rng: np.random.Generator, joint: bool = False
    ) -> None:
        self.n_subjects, self.joint = n_subjects, joint

    def cohort(self, subjects: pd.DataFrame, visits: pd.DataFrame, **options: Any) -> tuple[Any, ...]:
        marker = {"visit_time": "t", "varying": ["m"]} if self.joint else {"visit_time": None}
        names = {"id": "id", "event_time": "time", "event": "death", "baseline": ["x", "age"]}
        return sj.make_cohort(subjects, visits if self.joint else None, **names | marker | options)

    def model(self, **options: Any) -> Any:
        return sj.JointModelPredictor(["m"], **options) if self.joint else sj.FrailtyPHRegressor(**options)

    def score_fit(self, model: Any, truth: Any, more: dict[tuple[str, str], float]) -> list[Score]:
        known = {key: value for key, value in truth.coef.items() if self.joint or key[1] in ("x", "age")}
        return score_parameters(model.summary(), known | more)

    def true_model(self, truth: Any) -> sj.JointModelPredictor:
        parts = list(truth.rate.index)
        return sj.JointModelPredictor.from_parameters(
            {part: truth.coef[part].to_dict() for part in parts},
            marker_parameters={"m": truth.coef["m"].to_dict() | {"residual_sd": truth.sigma}},
            baseline="weibull",
            baseline_parameters={p: {"rate": truth.rate[p], "shape": truth.shape[p]} for p in parts},
            random_effects_covariance=truth.covariance,
        )


class IllnessDeath(_History):
    def __init__(
        self, n_subjects: int, population: int, rng: np.random.Generator, joint: bool = False
    ) -> None:
        super().__init__(n_subjects, population, rng, joint)
        X, y, events, truth = self._draw(min(population, POOL), rng)
        alive = (y["time"] > LANDMARK).to_numpy()
        ill = X.index.isin(events.loc[events["time"] <= LANDMARK, "id"])
        self.new, self.ill = sj.as_of(X[alive], LANDMARK), ill[alive]
        if joint:
            states = sj.predict_states(
                self.true_model(truth), self.new, LANDMARK + HORIZON, landmark=LANDMARK
            )
            self.states = states[["start", "illness", "death"]].to_numpy()
        else:
            self.states = truth.states(LANDMARK, HORIZON, ill)[alive]

    def _draw(self, n: int, rng: np.random.Generator) -> tuple[Any, ...]:
        *tables, events, truth = sj.datasets.make_illness_death(
            n, association=float(self.joint), random_state=rng, return_truth=True
        )
        return *self.cohort(*tables, events=events), events, truth

    def replicate(self, rng: np.random.Generator) -> Replicate:
        X, y, events, truth = self._draw(self.n_subjects, rng)
        model = self.model().fit(X, y)
        scores = self.score_fit(model, truth, {})
        groups = [
            rng.choice(np.flatnonzero(self.ill == ill), NEW_SUBJECTS // 2, replace=False) for ill in (0, 1)
        ]
        new = self.new.iloc[np.concatenate(groups)]
        found = sj.predict_states_interval(model, new, LANDMARK + HORIZON, landmark=LANDMARK)
        for ill, state, column in ((0, "illness", 1), (0, "death", 2), (1, "death", 2)):
            own = found.xs(state, level="state").loc[self.new.index[groups[ill]]]
            name = f"probability of {state}, from {'illness' if ill else 'start'}"
            scores.append(score_interval(name, self.states[groups[ill], column], own))
        return Replicate(model.converged_, model.at_boundary_, y["event"].sum() + len(events), scores, [])


class Admissions(_History):
    VARIANCE, POWER = 0.5, 0.8

    def replicate(self, rng: np.random.Generator) -> Replicate:
        *tables, events, truth = sj.datasets.make_admissions(
            self.n_subjects,
            frailty="lognormal" if self.joint else "gamma",
            variance=self.VARIANCE,
            power=self.POWER,
            association=float(self.joint),
            random_state=rng,
            return_truth=True,
        )
        X, y = self.cohort(*tables, events=events, recurrent=["admission"])
        model = self.model().fit(X, y)
        frailty = {("frailty", "variance"): self.VARIANCE, ("frailty", "power"): self.POWER}
        scores = self.score_fit(model, truth, frailty)
        return Replicate(model.converged_, model.at_boundary_, y["event"].sum() + len(events), scores, [])


class Examinations(_History):
    """Examinations about two years apart."""

    rival = "The examination as the time"

    def __init__(
        self, n_subjects: int, population: int, rng: np.random.Generator, joint: bool = False
    ) -> None:
        super().__init__(n_subjects, population, rng, joint)
        X, y, truth = self._draw(population, rng)
        risk = truth.risk(LANDMARK, HORIZON)
        self.accuracy = true_accuracy(risk[truth.times > LANDMARK])
        followed = np.flatnonzero((truth.times > LANDMARK) & (y["time"] > LANDMARK))[:POOL]
        self.new, self.risk = sj.as_of(X.iloc[followed], LANDMARK), risk[followed]
        if joint:
            self.risk = sj.predict_risk(
                self.true_model(truth), self.new, HORIZON, landmark=LANDMARK
            ).to_numpy()

    def _draw(self, n: int, rng: np.random.Generator) -> tuple[Any, ...]:
        *tables, truth = sj.datasets.make_examinations(
            n, association=float(self.joint), random_state=rng, return_truth=True
        )
        return *self.cohort(*tables, event="event", event_after="after"), truth

    def replicate(self, rng: np.random.Generator) -> Replicate:
        X, y, truth = self._draw(self.n_subjects, rng)
        model, rival = self.model().fit(X, y), self.model().fit(X, y.drop(columns="after"))
        chosen = rng.choice(len(self.new), NEW_SUBJECTS, replace=False)
        risks = [score_risks(one, self.new.iloc[chosen], self.risk[chosen]) for one in (model, rival)]
        accuracy = score_accuracy(X, y, truth.risk(LANDMARK, HORIZON), self.accuracy)
        scores = [*self.score_fit(model, truth, {}), risks[0], *accuracy]
        naive = score_accuracy(X, y.drop(columns="after"), truth.risk(LANDMARK, HORIZON), self.accuracy)
        return Replicate(model.converged_, model.at_boundary_, y["event"].sum(), scores, [risks[1], *naive])


class Relapses:
    """An illness that remits and returns, with constant hazards: the truth is a matrix exponential."""

    rival = ""
    STATES = ("start", "ill", "well", "death")
    RATES = np.array([[0, 0.4, 0, 0.05], [0, 0, 0.9, 0.2], [0, 0.4, 0, 0.05], [0, 0, 0, 0]])
    # The coefficients of x.
    COEF = np.array([[0, 0.5, 0, 0.3], [0, 0, -0.3, 0.3], [0, 0.4, 0, 0.3], [0, 0, 0, 0]])

    def __init__(self, n_subjects: int, population: int, rng: np.random.Generator) -> None:
        self.n_subjects = n_subjects

    def _rates(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Return each subject's rates; `z` has a coefficient of 0.3 in every transition."""
        return self.RATES * np.exp(self.COEF * x[:, None, None] + 0.3 * z[:, None, None])

    def _draw(self, n: int, rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
        (x, z), end = rng.normal(size=(2, n)), rng.uniform(3, 9, n)
        rates, died, found = self._rates(x, z), np.zeros(n, dtype=bool), []
        who, now, state = np.arange(n), np.zeros(n), np.zeros(n, dtype=int)
        while len(who):
            waits = rng.exponential(size=(len(who), 4)) / np.maximum(rates[who, state], 1e-300)
            now, state = now + waits.min(axis=1), waits.argmin(axis=1)
            dies, moves = (now < end[who]) & (state == 3), (now < end[who]) & (state < 3)
            died[who[dies]], end[who[dies]] = True, now[dies]
            who, now, state = who[moves], now[moves], state[moves]
            found.append(pd.DataFrame({"id": who, "time": now, "event": np.array(self.STATES)[state]}))
        subjects = pd.DataFrame({"id": np.arange(n), "x": x, "z": z, "time": end, "death": died})
        names = {"id": "id", "event_time": "time", "event": "death", "baseline": ["x", "z"]}
        return sj.make_cohort(subjects, **names, events=pd.concat(found))

    def replicate(self, rng: np.random.Generator) -> Replicate:
        X, y = self._draw(self.n_subjects, rng)
        model = sj.FrailtyPHRegressor(shared="z").fit(X, y)
        parts = {f"{self.STATES[a]} -> {self.STATES[b]}": self.COEF[a, b] for a, b in np.argwhere(self.RATES)}
        scores = score_parameters(
            model.summary(), {("shared", "z"): 0.3} | {(p, "x"): c for p, c in parts.items()}
        )

        new, exits = self._draw(4 * NEW_SUBJECTS, rng)
        new = new[exits["time"] > LANDMARK][:NEW_SUBJECTS]
        held = sj.predict_states(model, new, LANDMARK, landmark=LANDMARK)[list(self.STATES)].to_numpy()
        # A fifth column adds up the relapses.
        rates = np.pad(self._rates(new["x"].to_numpy(), new["z"].to_numpy()), ((0, 0), (0, 1), (0, 1)))
        generator = rates - rates.sum(axis=2)[:, :, None] * np.eye(5)
        generator[:, :, 4] = rates[:, :, 1]
        truth = np.einsum("ns,nst->nt", held, expm(HORIZON * generator)[:, :4])
        found = sj.predict_states_interval(model, new, LANDMARK + HORIZON, landmark=LANDMARK)
        for state in ("ill", "death"):
            own = found.xs(state, level="state")
            scores.append(
                score_interval(f"probability of state {state}", truth[:, self.STATES.index(state)], own)
            )
        found = sj.predict_event_count_interval(
            model, new, LANDMARK + HORIZON, landmark=LANDMARK, cause="ill"
        )
        scores.append(score_interval("expected relapses", truth[:, 4], found))
        events = sj.transition_table(X, y)["events"].sum()
        return Replicate(model.converged_, model.at_boundary_, events, scores, [])
