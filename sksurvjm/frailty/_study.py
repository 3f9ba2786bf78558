"""From rows and their outcome to each transition's encoded spells."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from sksurvjm.cohort import RECURRENCE, Levels, Outcome, Resolution, Rows, Unseen, require_columns
from sksurvjm.exceptions import DataError
from sksurvjm.formula import Design, formulas_by_part
from sksurvjm.frailty._centres import learn_centres
from sksurvjm.frailty._encoding import ColumnRoles, Covariates, Encoding
from sksurvjm.frailty._record import FrailtyRecord
from sksurvjm.frailty._shared_terms import check_shared, check_some_columns, is_shared, on_one_scale
from sksurvjm.frailty.laws import Law
from sksurvjm.frailty.likelihood import FitSettings
from sksurvjm.hazard import (
    Examinations,
    Spells,
    Transitions,
    as_usually_examined,
    baseline_origin,
    check_known,
    join_outcome,
    read_features,
    selecting,
    spread_spells,
    transitions_of,
    with_unseen,
)
from sksurvjm.numerics import Array, Flags, Index

_ROWS_TO_CHECK = 2000


@dataclass(frozen=True)
class EncodedTransition:
    """One transition's spells.

    Attributes
    ----------
    chosen : slice or ndarray of int
        Where they are among the study's.
    spells : Spells
        On the transition's clock, with its event as 1.
    covariates : Covariates
    X : ndarray of shape (n, p)
        Standardised.
    offset : ndarray of shape (n,) or None
    """

    chosen: slice | Index
    spells: Spells
    covariates: Covariates
    X: Array
    offset: Array | None

    @property
    def failed(self) -> Index:
        """The spells that end in the event, during follow-up."""
        return _failed(self.spells)


@dataclass(frozen=True)
class EncodedCohort:
    """The encoded spells of a data set.

    Attributes
    ----------
    encoding : Encoding
    ids : pandas.Index
    clusters : Levels or None
        Without a cluster column, each subject is a cluster. With several, all subjects are one.
    spells : Spells
        On the study clock.
    parts : list of EncodedTransition
    design : ndarray
        Each spell's covariates of the random coefficients, or its level of each of the `centres` and then
        its stratum.
    stratum, cluster : ndarray of int
        By spell.
    share : ndarray or None
        The probability of each landmark spell, where an event's time is not known.
    weight : ndarray of shape (n_subjects,)
    sampled : bool
        Whether those are sampling weights.
    centres : list of Levels
        Of each cluster column, if there are several.
    censoring_group : ndarray of int or None
        By spell, if the hazards are Fine and Gray's.
    interval_hazard : float or None
        In a partition, the hazard in the whole cohort's longest interval, at its crude rate.
    """

    encoding: Encoding
    ids: pd.Index
    clusters: Levels | None
    spells: Spells
    parts: list[EncodedTransition]
    design: Array
    stratum: Index
    cluster: Index
    share: Array | None
    weight: Array
    sampled: bool
    centres: list[Levels] = field(default_factory=list)
    censoring_group: Index | None = None
    interval_hazard: float | None = None

    @classmethod
    def learn(
        cls,
        rows: Rows,
        outcome: Outcome,
        weights: tuple[Array, bool],
        columns: ColumnRoles,
        formula: str | Mapping[str, str | None] | None,
        settings: FitSettings,
        frailty: bool,
        resolution: Resolution | None = None,
    ) -> EncodedCohort:
        """Learn the transitions and the coding of the columns from training data, and encode them."""
        transitions = transitions_of(rows, outcome)
        spells, share = join_spells(rows, outcome, transitions, weights[0], resolution)
        examinations = Examinations.learn(rows.unseen, outcome.entry) if rows.kind != "landmark" else []
        if rows.unseen is not None and rows.kind != "landmark":
            unseen = as_usually_examined(rows.unseen, examinations, outcome.entry, outcome.time)
            spells = _allow_for_unseen(spells, unseen, transitions.seen(spells), columns, settings, frailty)
        transitions = transitions.seen(spells)
        where = " within the horizon of any landmark" * (rows.kind == "landmark")
        transitions.check_events(spells, where=where)
        if settings.baseline != "breslow":  # a step baseline needs only the order of the events
            transitions.check_stays(rows.events, outcome.time)
        entries = spells.start[~spells.pre_entry] if spells.pre_entry.any() else spells.start
        origin = 0.0 if columns.gap_time else baseline_origin(settings.baseline, entries)
        spells = selecting(spells, _entry_rule(columns, bool(frailty)), origin)
        formulas = formulas_by_part(formula, transitions.parts())
        used, ids = columns.used(rows, formulas), outcome.ids[spells.subject]
        frame = features_of(rows, spells, used, columns)
        strata, stratum = Levels.learn(columns.strata, frame, ids, unseen=columns.unseen)
        smooth = settings.baseline != "breslow"
        if smooth and (eventless := strata.left_out([stratum[on] for on in transitions.ends(spells)])).any():
            kept = ~eventless[stratum]
            spells, frame, ids = spells.where(kept), frame[kept].reset_index(drop=True), ids[kept]
            share = None if share is None else share[kept]
            strata, stratum = Levels.learn(columns.strata, frame, ids, unseen=columns.unseen)
        random = (
            None
            if columns.random is None
            else Design.learn(columns.random, frame, intercept=True, unseen=columns.unseen)
        )

        parts: list[EncodedTransition] = []
        for place, own in enumerate(formulas):
            chosen, timed = _own_spells(transitions, spells, place, columns.gap_time)
            # Competing causes are at risk together, so they share any design that does not read their times.
            if (
                place
                and not transitions.has_history
                and own == formulas[0]
                and not parts[0].covariates.design.clock
            ):
                parts.append(replace(parts[0], spells=timed))
                continue
            times = timed.stop[_failed(timed)]
            # Selecting the columns with a list would copy them.
            named = {name: frame[name] for name in columns.covariates(rows, own)}
            table = pd.DataFrame(named, index=frame.index, copy=False)
            design = Design.learn(own, table, times=times, strata=columns.strata, unseen=columns.unseen)
            X, offset = encode(design, frame, ids, chosen)
            shared = is_shared(design, columns.shared)
            if transitions.has_history and not settings.alpha:
                transitions.check_events(spells, [0] * place + [int(np.sum(~shared))])
            try:
                if not shared.any():
                    _check_rank(design, X, stratum[chosen], times, settings.alpha > 0)
                elif not settings.alpha:
                    check_some_columns(
                        X, design.terms, ~shared & (design.time_function == 0), stratum[chosen]
                    )
            except DataError as error:
                if not transitions.has_history:
                    raise
                raise DataError(
                    f"Among those at risk of {transitions.labels[place]!r}: {error} A dict gives each "
                    "transition a formula of its own."
                ) from None
            covariates = Covariates.learn(design, X, offset, times, settings.baseline != "breslow")
            covariates = on_one_scale(covariates, [part.covariates for part in parts], shared, times)
            parts.append(_part(chosen, timed, covariates, X, offset))
        check_shared([part.covariates.design for part in parts], columns.shared)
        encoding = Encoding(
            columns,
            used,
            transitions,
            strata,
            random,
            origin,
            resolution,
            schema=outcome.schema,
            examinations=examinations,
        )
        if rows.kind == "landmark":
            final = () if rows.target is None else tuple(outcome.names)
            encoding = replace(
                encoding, grid=rows.grid, horizon=rows.horizon, target=rows.target, final=final
            )
        clusters, cluster = _clusters(rows, spells, columns, ids)
        slopes = encoding.random_matrix(frame, ids)
        study = cls(encoding, outcome.ids, clusters, spells, parts, slopes, stratum, cluster, share, *weights)
        return study._with_centres(rows, ids)._with_censoring_groups(rows, ids)

    @classmethod
    def read(
        cls, rows: Rows, outcome: Outcome, weights: tuple[Array, bool], record: FrailtyRecord
    ) -> EncodedCohort:
        """Encode data as a fitted model does."""
        covariates, frailty = (
            [hazard.covariates for hazard in record.hazards],
            record.frailties[0].asked.n_parameters,
        )
        return cls.encoded(
            rows, outcome, weights, record.encoding, covariates, record.settings, bool(frailty)
        )

    @classmethod
    def encoded(
        cls,
        rows: Rows,
        outcome: Outcome,
        weights: tuple[Array, bool],
        encoding: Encoding,
        covariates: list[Covariates],
        settings: FitSettings,
        frailty: bool,
        left_out: bool = False,
    ) -> EncodedCohort:
        """Encode data by an encoding that has been learned, with each hazard's `covariates`.

        If some strata were `left_out` of it, so are their spells.
        """
        columns, transitions = encoding.columns, encoding.transitions
        if encoding.target is None:
            transitions.check_causes(outcome.n_causes)
        if not transitions.has_history:
            # One hazard serves an event whether or not it recurs in these data.
            recurs = RECURRENCE in rows.events.names and rows.kind != "landmark"
            transitions = replace(transitions, recurrent=(recurs, *transitions.recurrent[1:]))
        spells, share = join_spells(rows, outcome, transitions, weights[0], encoding.resolution)
        if rows.unseen is not None and rows.kind != "landmark":
            unseen = as_usually_examined(rows.unseen, encoding.examinations, outcome.entry, outcome.time)
            spells = _allow_for_unseen(spells, unseen, transitions, columns, settings, frailty)
        transitions.check_seen(spells, outcome.ids)
        spells = selecting(spells, _entry_rule(columns, frailty), encoding.origin)
        if left_out:
            kept = in_strata(rows, spells, columns, encoding.strata)
            spells, share = spells.where(kept), None if share is None else share[kept]
        frame, ids = features_of(rows, spells, encoding.used, columns), outcome.ids[spells.subject]
        parts = []
        for place, own in enumerate(covariates):
            chosen, timed = _own_spells(transitions, spells, place, columns.gap_time)
            parts.append(_part(chosen, timed, own, *encode(own.design, frame, ids, chosen)))
        stratum = encoding.strata.codes(frame, ids)
        if (stratum < 0).any():
            raise DataError("Some strata were unseen in training, so their subjects have no likelihood.")
        clusters, cluster = _clusters(rows, spells, columns, ids)
        encoding, slopes = replace(encoding, transitions=transitions), encoding.random_matrix(frame, ids)
        study = cls(encoding, outcome.ids, clusters, spells, parts, slopes, stratum, cluster, share, *weights)
        return study._with_centres(rows, ids)._with_censoring_groups(rows, ids)

    def _with_centres(self, rows: Rows, ids: pd.Index) -> EncodedCohort:
        """Return the study with the levels of its cluster columns, if it has several; `ids` is by spell."""
        columns, spells = self.encoding.columns, self.spells
        if len(columns.groupings) < 2:
            return self
        if spells.uncertain.any():
            raise DataError(
                "Several cluster columns need the time of every event, and some are known only to an "
                "interval. Give one cluster column. If the times are only rounded, the step baseline takes "
                "them as ties, and time_resolution=None takes them as exact."
            )
        if self.sampled and np.ptp(self.weight[self.weight > 0]):
            raise DataError(
                "Sampling weights need independent clusters for their standard errors, so give one cluster "
                'column, such as the outermost. If the weights count subjects, pass weight_type="counts".'
            )
        frame = read_features(
            columns.with_cluster(rows), spells.row, columns.clusters, spells.pre_entry, columns.pre_entry
        )
        centres, codes = learn_centres(columns.groupings, frame, ids)
        weight = np.sign(self.weight) if self.sampled else self.weight
        whole = replace(self, clusters=Levels.none(), cluster=0 * spells.subject)
        return replace(
            whole,
            centres=centres,
            design=np.column_stack([codes, self.stratum]).astype(np.float64),
            weight=weight,
            sampled=False,
        )

    def _with_censoring_groups(self, rows: Rows, ids: pd.Index) -> EncodedCohort:
        if (names := self.encoding.columns.censoring_by) is None:
            return self
        require_columns(names, rows.features.columns)
        group = Levels.learn(names, rows.features[names].take(self.spells.row), ids)[1]
        if rows.grid is not None and rows.grid_position is not None:
            group = group * len(rows.grid) + rows.grid_position[self.spells.row]
        return replace(self, censoring_group=group)

    @property
    def n_clusters(self) -> int:
        """The number of clusters, or else of subjects."""
        return len(self.ids) if self.clusters is None else self.clusters.size

    def needs_sandwich(self, law: Law) -> bool:
        """Return whether the rows are dependent, or weighted, in a way that the likelihood leaves out."""
        transitions = self.encoding.transitions
        repeated = self.encoding.grid is not None or bool(transitions.recurs.any())
        # Examined states are taken to be Markov in any case, so their returns bring no further assumption.
        repeated = repeated or (bool(transitions.reentered) and not transitions.examined)
        weighted = self.sampled or self.censoring_group is not None
        return weighted or (law.is_none and bool(repeated or self.clusters is not None))

    def spell_weight(self, chosen: slice | Index) -> Array:
        """Return the weights of some spells."""
        weight = self.weight.take(self.spells.subject[chosen])
        return weight if self.share is None else weight * self.share[chosen]

    def subject_shares(self, chosen: slice | Index) -> Array:
        """Share each subject's weight among some spells by time at risk, which no split of a row changes."""
        spells, subject = self.spells, self.spells.subject[chosen]
        duration = ((spells.stop - spells.start) * ~spells.pre_entry)[chosen]
        total = np.bincount(subject, duration, len(self.weight))
        return duration * (self.weight / np.where(total > 0, total, 1))[subject]


def join_spells(
    rows: Rows, outcome: Outcome, transitions: Transitions, weight: Array, resolution: Resolution | None
) -> tuple[Spells, Array | None]:
    """Return the spells of the subjects who count and, if some are only likely, the probability of each."""
    if rows.kind == "flat":
        outcome.require_history()
    integrated = rows.unseen is not None and rows.unseen.has_intervals
    if rows.kind != "landmark" and rows.events.names and outcome.interval.any() and not integrated:
        raise DataError(
            "A history of states or recurrences needs the time of every event, the final one too. Leave out "
            "event_after, or model the final event alone."
        )
    if rows.kind == "landmark" and (outcome.interval.any() or (resolution and not resolution.tied)):
        spells, share = spread_spells(rows, outcome, weight, resolution=resolution)
    else:
        spells, share = join_outcome(rows, outcome, transitions), None
    if weight.all():
        return spells, share
    counted: Flags = (weight > 0)[spells.subject]
    return spells.where(counted), None if share is None else share[counted]


def _allow_for_unseen(
    spells: Spells,
    unseen: Unseen,
    transitions: Transitions,
    columns: ColumnRoles,
    settings: FitSettings,
    frailty: bool,
) -> Spells:
    """Mark the hidden spells; or, for a model that is not Markov or not smooth, leave them out.

    To censor a subject where follow-up for one event ends is valid, but leaves out their later events.
    """
    spells = with_unseen(spells, unseen, transitions)
    if not (frailty or columns.gap_time or settings.baseline == "breslow"):
        return spells
    if unseen.has_intervals:
        raise DataError(
            "Some states are seen only at examinations, and the likelihood of that needs smooth hazards that "
            'depend on the present state alone. Pass frailty=None, time_scale="calendar" and '
            'baseline="auto"; '
            "a cluster column then gives standard errors that allow for it."
        )
    return spells.where(~spells.hidden)


def _entry_rule(columns: ColumnRoles, frailty: bool) -> str:
    """Return how the fit treats the time before entry, which matters only if it has selected a frailty."""
    # Subjects enter a centre one by one, so the loss of those who never entered leaves its frailty as it is.
    return columns.pre_entry if frailty and not columns.groupings else "entrants"


def in_strata(rows: Rows, spells: Spells, columns: ColumnRoles, strata: Levels) -> Flags:
    """Return which spells are in one of some strata."""
    return strata.find(features_of(rows, spells, columns.strata, columns), rows.ids[spells.subject]) >= 0


def features_of(rows: Rows, spells: Spells, used: list[Hashable], columns: ColumnRoles) -> pd.DataFrame:
    """Return the columns that are `used`, for each spell."""
    check_known(rows, spells.row, used, spells.pre_entry, columns.pre_entry)
    return read_features(rows, spells.row, used, spells.pre_entry, columns.pre_entry)


def _clusters(rows: Rows, spells: Spells, columns: ColumnRoles, ids: pd.Index) -> tuple[Levels | None, Index]:
    if columns.cluster is None:
        return None, spells.subject
    frame = read_features(
        columns.with_cluster(rows), spells.row, [columns.cluster], spells.pre_entry, columns.pre_entry
    )
    return Levels.learn([columns.cluster], frame, ids)


def _own_spells(
    transitions: Transitions, spells: Spells, place: int, gap_time: bool
) -> tuple[slice | Index, Spells]:
    at_risk, own = transitions.spells(spells, place, gap_time)
    return slice(None) if at_risk.all() else np.flatnonzero(at_risk), own


def _failed(spells: Spells) -> Index:
    ends = np.flatnonzero(spells.event)
    return ends[~spells.pre_entry[ends]]


def encode(
    design: Design, frame: pd.DataFrame, ids: pd.Index, chosen: slice | Index
) -> tuple[Array, Array | None]:
    """Return the matrix and any offset of some rows; the others may lack values that only these need."""
    if not isinstance(chosen, slice):
        frame, ids = frame[design.columns].take(chosen), ids[chosen]
    return design.matrix(frame, ids), design.offset(frame, ids) if design.offsets else None


def _check_rank(design: Design, X: Array, stratum: Index, times: Array, penalised: bool) -> None:
    """Name any term that has no effect of its own. What some of the rows can tell apart, all can."""
    if (stride := len(X) // _ROWS_TO_CHECK) > 1:
        with suppress(DataError):
            return design.check_rank(X[::stride], strata=stratum[::stride], times=times, penalised=penalised)
    design.check_rank(X, strata=stratum, times=times, penalised=penalised)


def _part(
    chosen: slice | Index, spells: Spells, covariates: Covariates, X: Array, offset: Array | None
) -> EncodedTransition:
    return EncodedTransition(
        chosen,
        spells,
        covariates,
        covariates.standardise(X),
        None if offset is None else offset - covariates.level,
    )
