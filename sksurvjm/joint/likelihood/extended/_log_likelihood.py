"""The log-likelihood of a cohort under an extended model, with its gradient and information."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sksurvjm.joint.likelihood._integration import Integration
from sksurvjm.joint.likelihood._log_likelihood import KEPT_BYTES, JointLikelihood
from sksurvjm.joint.likelihood.extended._arrays import PaddedSubjects, pad_subjects
from sksurvjm.joint.likelihood.extended._measurements import SubjectLoadings
from sksurvjm.joint.likelihood.extended._posterior import weighted_posteriors
from sksurvjm.joint.likelihood.extended._scores import loading_scores
from sksurvjm.joint.spec._subjects import JointSubjects
from sksurvjm.numerics import Array, Index, map_chunks

# A fit gives each integral one in this many of `n_samples` nodes, since the subjects' errors cancel. Survival
# to entry is integrated over nearly the whole prior, and gets this many times more.
_FIT_SHARE, _ENTRY_NODES, _FEWEST_NODES = 64, 4, 16
# The information is a difference of gradients over this many standard errors, or at most this far in the
# standardised coordinates.
_STEP, _LONGEST_STEP = 0.02, 2e-3


class _PaddedBatch(NamedTuple):
    """Some subjects, laid out as they were followed and, for the `late` ones, as they reached their entry."""

    subjects: JointSubjects
    followed: list[PaddedSubjects]
    entering: list[PaddedSubjects]
    late: Index


class ExtendedLikelihood(JointLikelihood):
    """The log-likelihood of a model whose structure is extended.

    Attributes
    ----------
    axes : ndarray or None
        Standardised directions in the parameters. With them, the information is the observed one, by
        differences of the gradient. Without, it is the sum of the outer products of the subjects' scores,
        which costs nothing and serves to approach the maximum (the method of Berndt, Hall, Hall and Hausman).
    """

    axes: Array | None = None

    def _integrate(
        self, parameters: Array, integration: Integration | None, with_information: bool
    ) -> tuple[float, Array, Array]:
        n_nodes = _n_nodes(integration or self._integration)

        def add_up(number: int) -> tuple[Array, Array, Array]:
            batch, weight = self._batch(number), self._weight[self._slices[number]]
            integrals, scores = self._subject_scores(batch, parameters, n_nodes, True)
            whole = scores + self._family_scores(parameters, batch.subjects)
            return weight * integrals, weight @ scores, whole.T * weight @ whole

        integrals, gradients, outers = zip(
            *map_chunks(add_up, range(len(self._slices)), self.n_jobs), strict=True
        )
        self.integrals, self.rough, outer = np.concatenate(integrals), 1.0, np.sum(outers, axis=0)
        if with_information and self.axes is not None and np.isfinite(outer).all():
            information = self._information(parameters, self.axes, outer, n_nodes, gradients)
        else:
            # The outer products cover the families' constants too, whose curvature the caller subtracts.
            information = outer + np.diag(self._family_constants(parameters)[2])
        return self.integrals.sum(), np.sum(gradients, axis=0), information

    def scores(self, parameters: Array) -> Array:
        def find(number: int) -> Array:
            return self._subject_scores(self._batch(number), parameters, _n_nodes(self._integration), True)[1]

        found = np.concatenate(list(map_chunks(find, range(len(self._slices)), self.n_jobs)))
        return found + self._family_scores(parameters, self._subjects)

    def _information(
        self, parameters: Array, axes: Array, outer: Array, n_nodes: int, gradients: Sequence[Array]
    ) -> Array:
        """Return the observed information, by differences along the principal axes of the scores."""
        size, directions = np.linalg.eigh(axes.T @ outer @ axes / self._weight.mean())
        steps = _STEP / np.sqrt(np.maximum(size, (_STEP / _LONGEST_STEP) ** 2))
        moves = axes @ directions * steps

        def differences(number: int) -> Array:
            batch, weight = self._batch(number), self._weight[self._slices[number]]
            # A batch that is not kept has lost its modes, and finding them again changes its gradient
            # slightly.
            base = (
                gradients[number]
                if number in self._padded
                else weight @ self._subject_scores(batch, parameters, n_nodes, True)[1]
            )
            return base - [
                weight @ self._subject_scores(batch, parameters + move, n_nodes, False)[1] for move in moves.T
            ]

        changes = (sum(map_chunks(differences, range(len(self._slices)), self.n_jobs))) @ moves
        back = (directions / steps).T @ np.linalg.inv(axes)
        return back.T @ ((changes + changes.T) / 2) @ back

    def _subject_scores(
        self, batch: _PaddedBatch, parameters: Array, n_nodes: int, search: bool
    ) -> tuple[Array, Array]:
        """Return each subject's log-likelihood and its gradient, without the families' constants."""
        structure, group = self.structure, batch.subjects.group
        maps, n = (structure.loadings, structure.extra_loadings), len(group)
        loadings = SubjectLoadings(*(each(parameters) for each in maps))
        integrals, entries = np.zeros(n), np.zeros((n, sum(each.n_entries for each in maps)))
        parts = (
            (batch.followed, np.arange(n), n_nodes, 1),
            (batch.entering, batch.late, _ENTRY_NODES * n_nodes, -1),
        )
        for padded, subject, size, sign in parts:
            for posterior in weighted_posteriors(structure, padded, loadings, size, search):
                own = subject[posterior.subjects.position]
                with np.errstate(all="ignore"):
                    found = zip(maps, loading_scores(posterior), strict=True)
                    integrals[own] += sign * posterior.log_likelihood
                    entries[own] += sign * np.hstack(
                        [s[:, each.blocks.column, each.blocks.place] for each, s in found]
                    )
        scores, jacobian = (
            np.empty((n, len(parameters))),
            np.hstack([each.jacobian(parameters) for each in maps]),
        )
        for code in np.unique(group):
            scores[group == code] = entries[group == code] @ jacobian[code]
        return integrals, scores

    @cached_property
    def _padded(self) -> dict[int, _PaddedBatch]:
        return {}

    def _batch(self, number: int) -> _PaddedBatch:
        if number in self._padded:
            return self._padded[number]
        subjects = self._subjects.take(np.arange(self._slices[number].start, self._slices[number].stop))
        late, entrants = subjects.at_entry()
        followed = list(pad_subjects(self._time_quadrature, subjects))
        entering = list(pad_subjects(self._time_quadrature, entrants)) if len(late) else []
        batch = _PaddedBatch(subjects, followed, entering, late)
        if (number + 1) * sum(padded.nbytes for padded in followed + entering) < KEPT_BYTES:
            self._padded[number] = batch
        return batch


def _n_nodes(integration: Integration) -> int:
    return max(int(integration.n_samples) // _FIT_SHARE, _FEWEST_NODES)
