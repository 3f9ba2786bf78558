"""The scenarios of a clinical paper: tests, contrasts, changing effects, imputation and robust errors."""

import numpy as np
import pandas as pd
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

import sksurvjm as sj
from validation.scoring import NEW_SUBJECTS, Replicate, Score, score, score_interval, score_parameters

RATE, FOLLOW_UP = 0.15, 12.0
COEF = {"arm": -0.5, "age": 0.4}
TRUTH = {("hazard", name): value for name, value in COEF.items()}


class Trial:
    """A constant hazard that depends on `arm` and `age`, and not on `stage`."""

    rival = ""

    def __init__(self, n_subjects: int, population: int, rng: np.random.Generator) -> None:
        self.n_subjects = n_subjects

    def covariates(self, n: int, rng: np.random.Generator) -> pd.DataFrame:
        stage = np.array(["I", "II", "III"])[rng.integers(3, size=n)]
        return pd.DataFrame({"arm": rng.integers(2, size=n), "age": rng.normal(size=n), "stage": stage})

    def replicate(self, rng: np.random.Generator) -> Replicate:
        X = self.covariates(self.n_subjects, rng)
        y = _censored(rng.exponential(1 / _rate(X)), rng)
        flexible = sj.FrailtyPHRegressor(formula="arm + ns(age, 3) + stage + arm:stage").fit(X, y)
        tests = flexible.anova().loc["hazard", "p"]
        scores = [_keeps_level(name, tests[name]) for name in ("stage", "age (non-linear)", "arm:stage")]
        contrast = flexible.contrast({"age": 1.0}, {"age": -1.0})
        scores.append(_score_contrast("contrast of two ages", 2 * COEF["age"], contrast))
        # Patients at high risk, whose medians fall within the follow-up.
        model = sj.FrailtyPHRegressor(formula="arm + age").fit(X, y)
        new = self.covariates(NEW_SUBJECTS, rng).assign(arm=0, age=rng.uniform(0, 1.5, NEW_SUBJECTS))
        rate = _rate(new)
        median = sj.predict_median_interval(model, new, landmark=1)
        mean = sj.predict_restricted_mean_interval(model, new, 5, landmark=1)
        scores.append(score_interval("median time left", np.log(2) / rate, median))
        scores.append(score_interval("restricted mean", -np.expm1(-5 * rate) / rate, mean))
        return Replicate(flexible.converged_ and model.converged_, False, y["event"].sum(), scores, [])


class ChangingEffect(Trial):
    """The log hazard ratio of `arm` is linear in log time, and that of `age` is constant."""

    def replicate(self, rng: np.random.Generator) -> Replicate:
        X, slope = self.covariates(self.n_subjects, rng), 0.3
        shape = 1 + slope * X["arm"].to_numpy()
        y = _censored((shape * rng.exponential(1 / _rate(X))) ** (1 / shape), rng)
        model = sj.FrailtyPHRegressor(formula="arm + age + arm:log(time) + age:time").fit(X, y)
        scores = score_parameters(model.summary(), TRUTH | {("hazard", "arm:log(time)"): slope})
        scores.append(_keeps_level("age:time", model.anova().loc[("hazard", "age:time"), "p"]))
        contrast = model.contrast({"arm": 1, "time": 5}, {"arm": 0, "time": 5})
        scores.append(
            _score_contrast("contrast of the arms at time 5", COEF["arm"] + slope * np.log(5), contrast)
        )
        new = self.covariates(NEW_SUBJECTS, rng)
        shape = 1 + slope * new["arm"].to_numpy()
        risk = -np.expm1(-_rate(new) * (6**shape - 3**shape) / shape)
        scores.append(
            score_interval("predicted risk", risk, sj.predict_risk_interval(model, new, 3, landmark=3))
        )
        return Replicate(model.converged_, False, y["event"].sum(), scores, [])


class Imputation(Trial):
    """`age` is missing for a third, more often in one arm, and is imputed ten times with the outcome."""

    rival = "One of the imputations"

    def replicate(self, rng: np.random.Generator) -> Replicate:
        X = self.covariates(self.n_subjects, rng)
        y = _censored(rng.exponential(1 / _rate(X)), rng)
        known = X[list(COEF)].assign(age=X["age"].mask(rng.random(len(X)) < 0.2 + 0.3 * X["arm"]))
        # With a constant baseline, the time is the cumulative hazard that an imputation model should hold.
        table, fits = known.join(y.astype(float)), []
        for seed in rng.integers(2**31, size=10):
            imputer = IterativeImputer(
                sample_posterior=True, max_iter=1, skip_complete=True, random_state=seed
            )
            # The imputer takes its own coefficients as known, so each is fitted to a resample.
            filled = imputer.fit(table.sample(frac=1, replace=True, random_state=seed)).transform(table)
            fits.append(sj.FrailtyPHRegressor(formula="arm + age + stage").fit(X.assign(age=filled[:, 1]), y))
        pooled = sj.pool(fits)
        scores = score_parameters(pooled.summary(), TRUTH)
        scores.append(_keeps_level("stage", pooled.anova().loc[("hazard", "stage"), "p"]))
        converged = all(fit.converged_ for fit in fits)
        return Replicate(
            converged, False, y["event"].sum(), scores, score_parameters(fits[0].summary(), TRUTH)
        )


class FewClusters(Trial):
    """Eight centres of unequal size, each of which gives one arm to all its patients."""

    def replicate(self, rng: np.random.Generator) -> Replicate:
        centre = rng.choice(8, self.n_subjects, p=np.arange(2, 10) / 44)
        X = self.covariates(self.n_subjects, rng).assign(arm=centre % 2, centre=centre)
        y = _censored(rng.exponential(1 / _rate(X)), rng)
        model = sj.FrailtyPHRegressor(None, cluster="centre", formula="arm + age").fit(X, y)
        return Replicate(
            model.converged_, False, y["event"].sum(), score_parameters(model.summary(), TRUTH), []
        )


class Survey(Trial):
    """Subjects with an event are sampled three times as often as the rest, and weighted back."""

    def replicate(self, rng: np.random.Generator) -> Replicate:
        X = self.covariates(2 * self.n_subjects, rng)[list(COEF)]
        y = _censored(rng.exponential(1 / _rate(X)), rng)
        chance = np.where(y["event"], 0.72, 0.24)
        seen = rng.random(len(X)) < chance
        model = sj.FrailtyPHRegressor().fit(X[seen], y[seen], sample_weight=1 / chance[seen])
        new = self.covariates(NEW_SUBJECTS, rng)[list(COEF)]
        risk = sj.predict_risk_interval(model, new, 3, landmark=3)
        scores = score_parameters(model.summary(), TRUTH)
        scores.append(score_interval("predicted risk", -np.expm1(-3 * _rate(new)), risk))
        return Replicate(model.converged_, False, y["event"][seen].sum(), scores, [])


def _rate(X: pd.DataFrame) -> np.ndarray:
    return RATE * np.exp(X[list(COEF)] @ pd.Series(COEF)).to_numpy()


def _censored(time: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    end = np.minimum(rng.uniform(0, 2 * FOLLOW_UP, len(time)), FOLLOW_UP)
    return pd.DataFrame({"event": time < end, "time": np.minimum(time, end)})


def _keeps_level(name: str, p: float) -> Score:
    """A 5% test of a true hypothesis should accept it as often as a 95% interval covers."""
    return Score(f"test of {name}", 0.0, np.nan, float(p >= 0.05))


def _score_contrast(quantity: str, truth: float, table: pd.DataFrame) -> Score:
    return score(quantity, truth, *table.iloc[0][["coef", "lower", "upper", "se"]])
