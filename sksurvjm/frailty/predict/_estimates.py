"""The probabilities or expected counts of a whole cohort, computed for a few subjects at a time."""

from collections.abc import Iterator, Sequence

import numpy as np

from sksurvjm.frailty._record import FrailtyRecord
from sksurvjm.frailty.predict._covariate_paths import CovariatePaths
from sksurvjm.frailty.predict._increments import UNPERTURBED, Perturbation
from sksurvjm.frailty.predict._plan import IntegralPlan
from sksurvjm.frailty.predict._product_integral import ProductIntegral
from sksurvjm.frailty.predict._renewals import N_BINS, renewal_counts
from sksurvjm.hazard import Question
from sksurvjm.numerics import Array, Index

# A later stay holds each of its starts at every time, so it takes few enough times to keep to this size.
_MOST_HELD = 1_000_000


def estimates(
    record: FrailtyRecord, question: Question, paths: CovariatePaths, times: Array, plug_in: bool
) -> Array:
    """Return the probabilities or counts asked for, as (n, n_columns, n_times); NaN past the follow-up."""
    out = np.empty((len(times), question.n_columns, times.shape[1]))
    for plan, subjects in plans_by_state(record, question, paths, plug_in, rough=False):
        size = times.shape[1]
        if plan.later:
            room = max(_MOST_HELD, 2 * plan.array_sizes(1)[0])
            size = min(size, next(k for k in (64, 16, 4, 1) if plan.array_sizes(k)[0] <= room))
        for part in paths.chunks(subjects, *array_sizes(plan, size)):
            for some in (slice(k, k + size) for k in range(0, times.shape[1], size)):
                integral = ProductIntegral(plan, paths.take(part), times[part, some])
                out[part, :, some] = np.where(integral.covered()[:, None], integrate(integral)[0], np.nan)
    return out


def plans_by_state(
    record: FrailtyRecord, question: Question, paths: CovariatePaths, plug_in: bool, rough: bool
) -> Iterator[tuple[IntegralPlan, Index]]:
    """Yield a plan for each group of subjects who are in one state and are at risk of the same events."""
    state, had = paths.state[paths.current], paths.had[paths.current]
    had = had & np.array(question.transitions.once_after)[state]
    key = had * (size := len(question.transitions.events) + 1) + state
    for own in np.unique(key).tolist():
        chain = question.chain(own % size, own // size)
        yield IntegralPlan(record, question, chain, plug_in, rough), np.flatnonzero(key == own)


def array_sizes(plan: IntegralPlan, n_times: int) -> tuple[int, int]:
    """Return `IntegralPlan.array_sizes`, enlarged where recurrences are counted by the renewal equation."""
    if not plan.renews:
        return plan.array_sizes(n_times)
    width = plan.n_nodes if plan.n_nodes > 1 else plan.array_sizes(1)[1] * 16
    return max(N_BINS * width, plan.array_sizes(n_times)[0]), width


def integrate(integral: ProductIntegral, changes: Sequence[Perturbation] = (UNPERTURBED,)) -> Array:
    """Return the probabilities or counts under each perturbation, as (n_changes, n, n_columns, n_times)."""
    if integral.plan.renews:
        return np.array([renewal_counts(integral, change)[:, None] for change in changes])
    held = integral.occupancy(changes)
    found = integral.plan.question.answer(held.reshape(-1, *held.shape[2:]))
    return found.reshape(*held.shape[:2], *found.shape[1:])
