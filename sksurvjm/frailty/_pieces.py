"""The pieces into which an event's interval is cut where causes compete."""

from dataclasses import replace

import numpy as np

from sksurvjm.cohort import later
from sksurvjm.frailty._study import EncodedCohort
from sksurvjm.hazard import ragged
from sksurvjm.numerics import Array, Index

# Pairs of pieces for an interval that holds a cumulative hazard of 1, and the most for any.
_PAIRS, _MOST_PAIRS = 7, 16


def cut_intervals(study: EncodedCohort, breaks: Array) -> tuple[EncodedCohort, Index, int]:
    """Return the study with its intervals cut, each spell's piece, and the number of pieces.

    Pieces come in pairs, which end wherever the causes' hazards can jump: at a change of covariates, or at
    one of the baselines' `breaks`.
    """
    spells = study.spells
    if len(study.parts) == 1:
        return study, np.zeros(len(spells), dtype=np.intp), 1
    inside = np.flatnonzero(spells.uncertain)
    fresh = np.diff(spells.subject[inside], prepend=-1) > 0
    subjects, owner = spells.subject[inside[fresh]], np.cumsum(fresh) - 1
    first, last = spells.start[inside[fresh]], spells.stop[inside[np.roll(fresh, -1)]]
    changed = (spells.start[inside] != spells.stop[inside - 1]) | (
        study.stratum[inside] != study.stratum[inside - 1]
    )
    for part in study.parts:
        values = part.X if part.offset is None else np.column_stack([part.X, part.offset])
        changed |= (values[inside] != values[inside - 1]).any(axis=1)
    crossed, which = np.nonzero(later(breaks, first[:, None]) & later(last[:, None], breaks))
    event = np.append(owner[changed & ~fresh], crossed)
    time = np.append(spells.start[inside[changed & ~fresh]], breaks[which])
    # A power of time, as a Weibull hazard is, changes fastest near 0.
    power = np.where(first > 0, 1.0, 2.0)
    rate = np.count_nonzero(spells.event) / np.sum((spells.stop - spells.start) * ~spells.pre_entry)
    least = int(
        np.clip(np.ceil(_PAIRS * np.sqrt(study.interval_hazard or rate * np.max(last - first))), 2, _PAIRS)
    )
    edges = _edges(
        event, ((time - first[event]) / (last - first)[event]) ** (1 / power[event]), len(first), least
    )
    edges = first[:, None] + (last - first)[:, None] * edges ** power[:, None]

    cut, by_subject = (
        replace(spells, row=np.arange(len(spells))),
        np.full((len(study.ids), edges.shape[1]), -1.0),
    )
    by_subject[subjects] = edges
    for column in by_subject.T:
        cut = cut.cut(column)[0]
    piece = np.sum(~later(by_subject[cut.subject], cut.start[:, None]), axis=1)
    source, transitions = cut.row, study.encoding.transitions
    cut = replace(cut, row=spells.row[source])
    parts = [
        replace(
            part,
            spells=transitions.spells(cut, place)[1],
            X=part.X[source],
            offset=None if part.offset is None else part.offset[source],
        )
        for place, part in enumerate(study.parts)
    ]
    by_spell = {name: getattr(study, name)[source] for name in ("design", "stratum", "cluster")}
    return replace(study, spells=cut, parts=parts, **by_spell), piece, edges.shape[1] + 1


def _edges(event: Index, place: Array, n_events: int, least: int) -> Array:
    """Return each event's inner edges, from 0 to 1: its own places, then halves of the longest stretches."""
    order = np.lexsort((place, event))
    counts = np.bincount(event, minlength=n_events)
    n_pairs = int(np.clip(counts.max() + least // 2, least, _MOST_PAIRS))
    event, rank = ragged(counts)
    # Of too many places, an evenly spread choice is kept.
    slot = 1 + rank * np.minimum(counts, n_pairs - 1)[event] // counts[event]
    edges = np.ones((n_events, n_pairs + 1))
    edges[:, 0], edges[event, slot] = 0, place[order]
    while len(spare := np.flatnonzero(edges[:, -2] == 1)):
        longest = np.diff(edges[spare], axis=1).argmax(axis=1)
        edges[spare, -2] = (edges[spare, longest] + edges[spare, longest + 1]) / 2
        edges.sort(axis=1)
    return np.sort(np.hstack([edges[:, 1:-1], (edges[:, 1:] + edges[:, :-1]) / 2]), axis=1)
