"""Risks in a model with several states, for subjects whose follow-up for those ended before the landmark."""

from copy import copy
from dataclasses import replace

import numpy as np

from sksurvjm.base import Request
from sksurvjm.cohort import History, later
from sksurvjm.hazard import Question, across_lapse, can_predict_across, unseen_at
from sksurvjm.joint._model import Model
from sksurvjm.joint.predict._incidence import predict_incidence
from sksurvjm.joint.spec._subjects import CodedSpells, JointSubjects
from sksurvjm.numerics import Array, Flags
from sksurvjm.preprocessing import split_history


def predict_across_lapses(
    model: Model,
    question: Question,
    subjects: JointSubjects,
    history: History,
    request: Request,
    n_jobs: int | None,
) -> tuple[list[Array], Flags]:
    """Return `predict_incidence` for the subjects of a history, and whose state it cannot average over."""
    specification, transitions = model.record.specification, question.transitions
    plug_in, with_se = bool(request.plug_in), request.level is not None
    hidden, lost = None, np.zeros(len(subjects), dtype=bool)
    # With one state to pass through, `predict_incidence` sums over the times of its onset.
    if subjects.unwatched is not None and sum(code > transitions.n_causes for code in transitions.states) > 1:
        no_columns = subjects.ids.to_frame().iloc[:, :0]
        rows = split_history(no_columns, history.read_as(specification.schema), columns=[])
        hidden = unseen_at(rows, subjects.end, transitions, specification.examinations)
        subjects = replace(subjects, unwatched=None)
    found = predict_incidence(
        model,
        question,
        subjects,
        request.times,
        n_jobs,
        plug_in=plug_in,
        with_se=with_se,
        weights=request.weights,
    )
    if hidden is None:
        return found, lost

    unsure, first = np.unique(hidden.subject, return_index=True)
    # An extended model lays a marker's path out up to the landmark, so cannot start before its last values.
    served = can_predict_across(hidden, question) & (not model.structure.extended)
    lost[unsure[~served]] = True
    if not served.any():
        return found, lost
    unsure, first, moved = unsure[served], first[served], copy(model)
    some = request.take(unsure)
    earlier = _rewound(subjects.take(unsure), np.maximum(hidden.start[first], specification.origin))

    def from_earlier(asked: Question, times: Array) -> Array:
        return predict_incidence(
            moved, asked, earlier, times, n_jobs, plug_in=plug_in, with_se=False, weights=None
        )[0]

    def answer(parameters: Array) -> Array:
        moved.parameters = parameters
        return some.summed(across_lapse(from_earlier, question, subjects.end[unsure], some.times))

    found[0][unsure] = answer(model.parameters)
    if with_se:
        found[1][unsure] = model.standard_error(answer)
    return found, lost


def _rewound(subjects: JointSubjects, time: Array) -> JointSubjects:
    """Return the subjects with all their measurements, and with what followed their `time` still to come."""
    past = subjects.past.cut(np.arange(len(subjects)), time)
    since = ~later(time[past.subject], past.start) & ~past.pre_entry
    future = CodedSpells._make(map(np.concatenate, zip(past.where(since), subjects.future, strict=True)))
    future = future.where(np.argsort(future.subject, kind="stable"))
    return replace(
        subjects, end=time, past=past.where(~since), future=future._replace(event=0 * future.event)
    )
