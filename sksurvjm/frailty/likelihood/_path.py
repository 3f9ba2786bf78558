"""A penalised fit along falling penalties, judged on the subjects whom it left out."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from sksurvjm.frailty.likelihood._maximise import FitSettings, Likelihood, _search_columns, _widened
from sksurvjm.frailty.likelihood._smooth import SmoothLikelihood


def held_out_path(
    train: Likelihood, everyone: Likelihood, settings: FitSettings, alphas: Iterable[float]
) -> Iterator[float]:
    """Yield, for each penalty, what the subjects who are not in `train` add to the log-likelihood at its fit.

    A difference is used because a few subjects' own partial likelihood would have too small risk sets
    (Verweij and van Houwelingen, 1993). Each fit starts from the one before.
    """
    p = train.sample.X.shape[1]
    x = np.append(np.zeros(p), train.curve.coef if isinstance(train, SmoothLikelihood) else [])
    for alpha in alphas:
        fitted, columns, best = _search_columns(train, x, replace(settings, alpha=alpha))
        x, whole = (
            _widened(best.x, columns, p),
            everyone.with_data(everyone.sample.with_columns(columns), everyone.law),
        )
        with np.errstate(all="ignore"):
            gain = whole.evaluate(best.x)[0] - fitted.evaluate(best.x)[0]
        yield gain if np.isfinite(gain) else -np.inf
        if not best.converged:  # a weaker penalty would do no better
            return
