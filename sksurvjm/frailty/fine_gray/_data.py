"""The data that a subdistribution hazard can describe: one first event each, and covariates that stay put."""

from dataclasses import replace

import numpy as np

from sksurvjm.base import Weights
from sksurvjm.cohort import Events, Outcome, Resolution, Rows, later, name_list, observed_outcome
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.frailty._study import EncodedCohort
from sksurvjm.hazard import Cause, Endpoint, choose_resolution, learned_cause

_USE_LANDMARKS = "Put a LandmarkBuilder before the model"


def read_cause(cause: Cause, rows: Rows, outcome: Outcome) -> tuple[int, str | None]:
    """Return the number of the cause of interest, and its name if it is an event before the exit."""
    if rows.kind == "landmark":
        found = (
            1 if rows.target is not None and cause == 1 else learned_cause(cause, rows.target, outcome.names)
        )
        endpoint = Endpoint.read(found or 1, outcome.names, 2 if rows.target else max(outcome.n_causes, 1))
    else:
        endpoint = Endpoint.read(cause, outcome.names, max(outcome.n_causes, 1), rows.events.names)
    if len(endpoint.final) + len(endpoint.earlier) > 1:
        raise ValueError(f"A Fine-Gray model is of one cause; got {cause!r}. Merge causes with event_codes.")
    return (1, endpoint.earlier[0]) if endpoint.earlier else (endpoint.final[0], None)


def stated_steps(rows: Rows, outcome: Outcome, weights: Weights) -> Resolution | None:
    """Return the steps whose events are tied, if the cohort says that its times were rounded."""
    if rows.kind == "landmark" or not outcome.schema.in_true_time:
        return None
    steps = choose_resolution("auto", outcome, rows.events, *weights)
    return steps and replace(steps, tied=True)


def first_events(
    rows: Rows, outcome: Outcome, weights: Weights, target: str | tuple[str, ...] | None
) -> tuple[Rows, Outcome, Weights]:
    """Return subjects with one event each: the final one, or a `target` with which the final one competes.

    Other events of the history play no part, and those who had the target before their entry get no weight.
    """
    if rows.kind == "landmark":
        return rows, outcome, weights
    outcome = observed_outcome(rows.unseen, outcome, name_list(target), "A Fine-Gray model")
    events, rows = rows.events, replace(rows, events=Events.none(), unseen=None)
    awaited = events.among(target)
    if outcome.recurrent or not events.once(rows.schema.reentered)[awaited].all():
        raise DataError(
            f"A Fine-Gray model is of an event that happens once. {_USE_LANDMARKS} for the next one."
        )
    if outcome.interval.any():
        raise DataError(
            "Some events are known only to lie in an interval, so they have no risk sets. "
            f"{_USE_LANDMARKS}, or use FrailtyPHRegressor."
        )
    if target is None:
        return rows, outcome, weights
    events, first = events.select(awaited[events.kind]), np.full(len(outcome.time), np.inf)
    np.minimum.at(first, events.subject, events.time)
    free = later(first, outcome.entry)
    had = free & ~later(first, outcome.time)
    time, event = np.where(had, first, outcome.time), np.where(had, 1, 2 * (outcome.event > 0) * free)
    schema = replace(outcome.schema, causes=(str(target), "final event"))
    outcome = replace(
        outcome, time=time, after=time, event=event, n_causes=max(event.max(), 1), schema=schema
    )
    return rows, outcome, weights._replace(values=weights.values * free)


def check_fixed(study: EncodedCohort) -> None:
    """Refuse a covariate, an offset or a stratum that changes while a subject is followed."""
    subject, part = study.spells.subject, study.parts[0]
    if study.encoding.grid is not None or not (same := np.diff(subject) == 0).any():
        return
    design = part.covariates.design
    columns = [(first_few(names), x) for names, x in zip(design.term_columns, part.X.T, strict=True)]
    columns += [
        ("An offset", part.offset),
        ("The stratum", study.stratum),
        ("The censoring group", study.censoring_group),
    ]
    for name, values in columns:
        if values is not None and (changed := same & (np.diff(values) != 0)).any():
            who = first_few(study.ids[subject[1:][changed]].unique())
            raise DataError(
                f"{name} changes during the follow-up of subjects {who}. Fine and Gray's risk sets keep "
                "those who have had a competing event, who have no later values; nor would the hazard then "
                f"give a risk. {_USE_LANDMARKS}, to use the value at each landmark, or use "
                "FrailtyPHRegressor for the cause-specific hazard."
            )
