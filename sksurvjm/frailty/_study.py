"""From rows and their outcome to the plain arrays of each cause's likelihood."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from sksurvjm.cohort import Outcome, Rows
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.formula import check_full_rank
from sksurvjm.frailty._encoding import Columns, Encoding, make_cells, read_labels, since
from sksurvjm.frailty._random import RandomCoefficients
from sksurvjm.frailty._sample import Sample
from sksurvjm.hazard import Spells, join_outcome, snap_to_events
from sksurvjm.numerics import Array, Index


@dataclass(frozen=True)
class Study:
    """The encoded spells of a data set.

    Attributes
    ----------
    encoding : Encoding
    ids, clusters : pandas.Index
        The subjects, and the clusters; without a cluster column they are the same.
    spells : Spells
        On the baseline's clock.
    X, design : ndarray
        Each spell's standardised covariates, and those of its random coefficients.
    stratum, cluster : ndarray of int
    weight : ndarray of shape (n_subjects,)
    """

    encoding: Encoding
    ids: pd.Index
    clusters: pd.Index
    spells: Spells
    X: Array
    design: Array
    stratum: Index
    cluster: Index
    weight: Array

    @classmethod
    def read(
        cls, rows: Rows, outcome: Outcome, weight: Array, coding: Columns | Encoding, *, frailty: bool
    ) -> Study:
        """Encode data as a fitted model does or, given only the columns' roles, learn how."""
        columns = coding.columns if isinstance(coding, Encoding) else coding
        used = coding.used if isinstance(coding, Encoding) else columns.used(rows)
        spells = _spells(rows, outcome, weight, columns, history=frailty and columns.pre_entry != "entrants")
        ids = outcome.ids[spells.subject]
        if columns.pre_entry == "history" and spells.pre_entry.any():
            _check_known(rows, spells, used, ids)
        frame = columns.take(rows, spells.row, used, spells.pre_entry)
        if not isinstance(coding, Encoding):
            _check_events(spells, outcome.n_causes, rows)
        encoding = coding if isinstance(coding, Encoding) else Encoding.learn(columns, rows, frame, ids)
        stratum = encoding.stratum(frame, ids)
        if isinstance(coding, Encoding):
            X = encoding.matrix(frame, ids)
        else:
            X = encoding.design.matrix(frame, ids)
            encoding = encoding.standardised(X, _subject_shares(spells, weight), stratum)
        cluster, clusters = spells.subject, outcome.ids
        if columns.cluster is not None:
            labels = columns.take(rows, spells.row, [columns.cluster], spells.pre_entry)
            cluster, clusters = read_labels(labels, [columns.cluster], ids)
        design = encoding.random_matrix(frame, ids)
        return cls(encoding, outcome.ids, clusters, spells, X, design, stratum, cluster, weight)

    def random_coefficients(self) -> RandomCoefficients:
        """Return the law of the random coefficients, scaled to these data."""
        assert self.encoding.random is not None
        names, share = self.encoding.random.terms, _subject_shares(self.spells, self.weight)
        check_full_rank(self.design, names, constant=False)
        upper = np.linalg.qr(np.sqrt(share / share.sum())[:, None] * self.design, mode="r")
        return RandomCoefficients(names, np.linalg.inv(upper * np.sign(np.diag(upper))[:, None]))

    def sample(self, cause: int) -> Sample:
        """Return the arrays of one cause, for which the other causes are censoring."""
        spells, n = self.spells, len(self.clusters)
        # A repeated subject stays in its cluster; without clusters it brings a frailty of its own.
        clustered = self.encoding.columns.cluster is not None
        copies = self.weight[spells.subject] if clustered else np.ones(len(self.cluster))
        weight, cluster = np.ones(n) if clustered else self.weight, self.cluster
        row = np.arange(len(cluster))
        if len(early := np.flatnonzero(spells.pre_entry)):
            row = np.append(row, early)
            cluster, weight = np.append(cluster, cluster[early] + n), np.append(weight, -weight)
        # In order of time, the sweeps over risk sets read memory in order.
        order = np.argsort(spells.stop[row])
        place = np.empty_like(order)
        place[order] = np.arange(len(order))
        row, cluster = row[order], cluster[order]
        event, copies = spells.event[row] == cause, copies[row]
        cells, cell = make_cells(cluster, len(weight), event * copies, self.design[row])
        return Sample(
            X=self.X.take(row, axis=0),
            start=spells.start[row],
            stop=spells.stop[row],
            event=event,
            at_risk=~spells.pre_entry[row],
            stratum=self.stratum[row],
            subject=spells.subject[row],
            before=place[order - 1],
            cell=cell,
            copies=copies,
            cells=cells,
            weight=weight,
            n_clusters=n,
        )


def _spells(rows: Rows, outcome: Outcome, weight: Array, columns: Columns, history: bool) -> Spells:
    """Return the spells that count, on the baseline's clock; `history` keeps those before entry."""
    spells = join_outcome(rows, outcome)
    keep = (weight > 0)[spells.subject] & (history | ~spells.pre_entry)
    if not keep.all():
        spells = Spells(**{name: values[keep] for name, values in vars(spells).items()})
    if columns.gap_time:
        origin = columns.clock_origin(rows)[spells.row]
        start, stop = snap_to_events(since(spells.start, origin), spells.stop - origin, spells.event > 0)
        spells = replace(spells, start=start, stop=stop)
    return spells


def _subject_shares(spells: Spells, weight: Array) -> Array:
    """Share each subject's weight among their spells by time at risk, which splitting a row cannot change."""
    duration = (spells.stop - spells.start) * ~spells.pre_entry
    total = np.bincount(spells.subject, duration, len(weight))
    return duration * (weight / np.where(total > 0, total, 1))[spells.subject]


def _check_known(rows: Rows, spells: Spells, used: list[object], ids: pd.Index) -> None:
    unknown = spells.pre_entry & ~rows.known_for(used)[spells.row]
    if unknown.any():
        assert rows.unknown is not None
        names = {name for pattern in rows.unknown[spells.row[unknown]].unique() for name in pattern}
        names -= set(rows.features.columns) - set(used)
        raise DataError(
            f"{first_few(sorted(names))} has no value before the entry of subjects "
            f"{first_few(ids[unknown].unique())}, and the frailty is conditioned on surviving that time. "
            'Choose pre_entry="first_value" to assume that the first value held before, or '
            'pre_entry="entrants" if the frailty distribution describes those who entered. '
            "frailty=None needs no values before entry."
        )


def _check_events(spells: Spells, n_causes: int, rows: Rows) -> None:
    counts = np.bincount(spells.event, minlength=n_causes + 1)[1:]
    if not counts.all():
        which = f" of cause {first_few(np.flatnonzero(counts == 0) + 1)}" if counts.any() else ""
        where = " within the horizon of any landmark" if rows.kind == "landmark" else ""
        raise DataError(
            f"There are no events{which}{where} among these {rows.n_subjects} samples, so no hazard can be "
            "estimated. Check the coding of the event, or use more subjects."
        )
