"""Informative visits: the times at which a marker is measured, as a recurrent event."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sksurvjm.cohort import just_before, later, sort_key
from sksurvjm.formula import Design
from sksurvjm.hazard import Baseline
from sksurvjm.joint.spec._measurements import Measurements
from sksurvjm.joint.spec._subjects import CodedSpells
from sksurvjm.numerics import Array, Flags, Index

VISITS_PART = "visits"


@dataclass(frozen=True)
class VisitSpecification:
    """The log rate of visits: its terms and its baseline. Each subject also has a normal effect on it."""

    design: Design
    baseline: Baseline


def open_to_visits(pre_entry: Flags, uncertain: Flags) -> Flags:
    """Return the spells whose visits count: those after entry in which the event has surely not happened."""
    return ~pre_entry & ~uncertain


def visit_times(measurements: Sequence[Measurements]) -> tuple[Index, Array]:
    """Return each subject's distinct times of measurement, in order."""
    keys = np.unique(np.concatenate([sort_key(found.subject, found.time) for found in measurements]))
    subject, time = keys.real.astype(np.intp), keys.imag
    fresh = (np.diff(subject, prepend=-1) > 0) | later(time, np.roll(time, 1))
    return subject[fresh], time[fresh]


def visit_events(past: CodedSpells, measurements: Sequence[Measurements]) -> CodedSpells:
    """Return the spell that holds each visit, cut short at it. A visit at entry is in none, being planned."""
    subject, time = visit_times(measurements)
    spells = past.where(open_to_visits(past.pre_entry, past.uncertain))
    if not len(spells.subject):
        return spells
    held = spells.where(np.maximum(spells.at(subject, just_before(time)), 0))
    inside = (held.subject == subject) & later(time, held.start) & ~later(time, held.stop)
    return held._replace(stop=time).where(inside)
