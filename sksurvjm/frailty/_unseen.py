"""The transitions of a study in which some could go unseen, fitted together."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from sksurvjm.exceptions import DataError
from sksurvjm.frailty._blocks import StackedHazards
from sksurvjm.frailty._encoding import hidden_panels
from sksurvjm.frailty._study import EncodedCohort, EncodedTransition
from sksurvjm.frailty.laws import Law
from sksurvjm.frailty.likelihood import (
    FitSettings,
    HiddenData,
    Likelihood,
    LikelihoodData,
    LikelihoodFit,
    UnseenLikelihood,
    estimate,
    evaluated,
)
from sksurvjm.hazard import HiddenChain, Panels, SmoothCurve

# A log hazard with this variance is not determined, unless it has fallen this far on its way to no hazard.
_UNDETERMINED, _VANISHING = 1e3, 4.0
# A fit is repeated with finer panels until they change its log-likelihood by less than this.
_CLOSE, _MOST_ROUNDS = 0.01, 4


def stack_hazards(
    study: EncodedCohort, laws: list[Law], penalised: bool, curves: list[SmoothCurve]
) -> list[StackedHazards]:
    """Return the blocks of any study."""
    if study.spells.hidden.any():
        return [UnseenHazards(study, range(len(laws)), Law(), penalised, curves)]
    return StackedHazards.all_of(study, laws, penalised, curves)


class UnseenHazards(StackedHazards):
    """All the transitions of a study that has hidden spells. The `sample` holds the other spells."""

    @cached_property
    def sample(self) -> LikelihoodData:
        """The arrays of the spells in which the state is known."""
        known = replace(self.study, parts=[self._known(part) for part in self.parts])
        sample = StackedHazards(known, self.places, self.law, False, self.curves).sample
        return replace(sample, spread=self.by_column([self._spread(part) for part in self.parts]))

    def _known(self, part: EncodedTransition) -> EncodedTransition:
        """Return a transition's known spells. Lest there be none, a hidden one may stay, with no length."""
        own = np.union1d(np.flatnonzero(~part.spells.hidden), [0])
        spells = part.spells.where(own)
        stop, event = np.where(spells.hidden, spells.start, spells.stop), spells.event * ~spells.hidden
        return EncodedTransition(
            np.arange(len(self.study.spells))[part.chosen][own],
            replace(spells, stop=stop, event=event),
            part.covariates,
            part.X[own],
            None if part.offset is None else part.offset[own],
        )

    def likelihood(self, settings: FitSettings) -> Likelihood:
        """Return the likelihood of the known spells and the hidden ones."""
        baselines = [baseline for curve in self.curves for baseline in curve.baselines]
        curve = SmoothCurve(baselines, np.concatenate([curve.coef for curve in self.curves]))
        return UnseenLikelihood(self.sample, curve, self._hidden())

    def _hidden(self) -> HiddenData:
        study, parts, curves = self.study, self.parts, self.curves
        spells, n_strata = study.spells.where(study.spells.hidden), study.encoding.strata.size
        chain = HiddenChain.of(spells, study.encoding.transitions, self._panels)
        stratum = study.stratum[study.spells.hidden][chain.spell]
        # The strata take turns in one set of slots, which is as wide as the largest of their baselines.
        widths = [
            part.X.shape[1] + max(b.n_parameters for b in c.baselines)
            for part, c in zip(parts, curves, strict=True)
        ]
        slots, size = np.cumsum([0, *widths]), self.sample.X.shape[1]
        design, offset = np.zeros((len(stratum), slots[-1])), np.zeros((len(stratum), len(parts)))
        parameter = np.zeros((n_strata, slots[-1]), dtype=np.intp)
        for place, (part, curve) in enumerate(zip(parts, curves, strict=True)):
            row, middle = np.flatnonzero(part.spells.hidden)[chain.spell], slots[place] + part.X.shape[1]
            timing = part.covariates.timing(chain.time) if part.covariates.design.clock else 1
            design[:, slots[place] : middle] = part.X[row] * timing
            parameter[:, slots[place] : middle] = self.columns(place)
            offset[:, place] = 0 if part.offset is None else part.offset[row]
            for level, baseline in enumerate(curve.baselines):
                own, inside = slice(middle, middle + baseline.n_parameters), stratum == level
                design[inside, own] = baseline.design(chain.time[inside])
                parameter[level, own] = np.arange(size, size := size + baseline.n_parameters)
        cluster = study.cluster[study.spells.hidden][np.searchsorted(spells.subject, chain.subjects)]
        return HiddenData(
            chain, design, slots, parameter, stratum, offset, study.weight[chain.subjects], cluster, size
        )

    def estimate(self, settings: FitSettings) -> LikelihoodFit:
        """Return the maximum, under panels of time that follow the hazards which it finds."""
        block, likelihood = self, self.likelihood(settings)
        for _ in range(_MOST_ROUNDS):
            fit = estimate(likelihood, Law(), settings)
            ends = np.cumsum([len(fit.columns), *(len(curve.coef) for curve in self.curves)])
            coefs = np.split(fit.maximum.x, ends)[1:-1]
            block = replace(
                block, curves=[replace(c, coef=own) for c, own in zip(self.curves, coefs, strict=True)]
            )
            if np.array_equal(block._panels.breaks, self._panels.breaks):
                break
            likelihood = block.likelihood(settings)
            finer = likelihood.with_data(block.sample.with_columns(fit.columns), Law())
            if abs(evaluated(finer, fit.maximum.x)[0] - fit.log_likelihood) < _CLOSE * self._mean_weight:
                break
        self._check_identified(fit)
        return fit

    @property
    def _mean_weight(self) -> float:
        return float(np.mean(self.study.weight[self.study.weight > 0]))

    @cached_property
    def _panels(self) -> Panels:
        span = float(self.study.spells.stop.max()) - self.study.encoding.origin
        return hidden_panels([part.covariates for part in self.parts], self.curves, span)

    def _check_identified(self, fit: LikelihoodFit) -> None:
        """Refuse a hazard whose level the data leave open."""
        # The coefficients are held, since one that runs to infinity takes the baseline with it.
        baselines, end = fit.maximum.over(np.arange(len(fit.maximum.x)) >= len(fit.columns)), 0
        covariance, x = baselines.covariance(), baselines.x
        for label, curve in zip(self.study.encoding.transitions.labels, self.curves, strict=True):
            own = slice(end, end := end + len(curve.coef))
            mean = np.concatenate([baseline.constant for baseline in curve.baselines])
            mean /= mean.sum()
            vanishing = (x[own] - curve.coef).min() < -_VANISHING
            if mean @ covariance[own, own] @ mean * self._mean_weight > _UNDETERMINED and not vanishing:
                raise DataError(
                    f"The hazard of {label!r} cannot be identified: very different values of it explain the "
                    "examinations equally well, as when they are too far apart to show a short stay. Merge "
                    'its states, leave out a transition, or simplify it with baseline="exponential".'
                )
