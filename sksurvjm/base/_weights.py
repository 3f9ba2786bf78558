"""Subjects' weights: sampling weights by default, or counts of repeats."""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from sksurvjm.base._nested import steps_with
from sksurvjm.cohort import PerSubject, check_pairing, read_per_subject
from sksurvjm.exceptions import DataError, check_choice, first_few
from sksurvjm.numerics import Array
from sksurvjm.partitions import gathered

WeightType: TypeAlias = Literal["sampling", "counts"]


class Weights(NamedTuple):
    """One weight for each subject, and what the weights mean.

    Attributes
    ----------
    values : ndarray of shape (n_subjects,)
        Sampling weights have a mean of 1 among the subjects whose weight is positive, so that the scale on
        which they were given changes nothing. Counts are as they were given.
    sampled : bool
        Whether they are sampling weights, whose standard errors need a sandwich. Data without weights are
        counts of 1.
    """

    values: Array
    sampled: bool


def read_sample_weight(sample_weight: PerSubject | None, ids: pd.Index) -> Array:
    """Return one weight per subject as it was given, or 1 for everyone.

    Weights pair by position, as `y` does, but for a Series whose index has the name of the id.
    """
    sample_weight = gathered(sample_weight)
    if isinstance(sample_weight, pd.Series) and (None in ids.names or sample_weight.index.names != ids.names):
        check_pairing(ids, sample_weight.index, "sample_weight")
        sample_weight = sample_weight.to_numpy()
    weight = read_per_subject(1.0 if sample_weight is None else sample_weight, ids, "sample_weight")
    if (weight < 0).any():
        raise DataError(
            f"sample_weight is negative for subjects {first_few(ids[weight < 0])}; use 0 or more."
        )
    if not weight.any():
        raise DataError("sample_weight is zero for every subject; at least one weight must be positive.")
    return weight


def read_weights(
    sample_weight: PerSubject | None, ids: pd.Index, weight_type: WeightType = "sampling"
) -> Weights:
    """Return the weights of a fit, a metric or a table. Only `weight_type` decides what they mean."""
    check_choice("weight_type", weight_type, ("sampling", "counts"))
    weight = read_sample_weight(sample_weight, ids)
    if sample_weight is not None and weight_type == "sampling":
        return Weights(weight / weight[weight > 0].mean(), sampled=True)
    if (broken := weight != np.rint(weight)).any():
        raise DataError(
            f'With weight_type="counts" each weight is a number of repeats, but subjects '
            f"{first_few(ids[broken])} have {first_few(weight[broken])}. Round them, or use "
            'weight_type="sampling".'
        )
    return Weights(weight, sampled=False)


def clone_for_weights(model: BaseEstimator, weights: Weights) -> BaseEstimator:
    """Return an unfitted copy of a model, all of whose steps take these weights for what they are."""
    model = clone(model)
    for step in steps_with(model, "weight_type"):
        if weights.sampled and step.weight_type == "counts":
            raise ValueError(
                f'A {type(step).__name__} has weight_type="counts", but is to be fitted with sampling '
                'weights. Give weight_type="counts" beside the weights too, or leave it out of the model.'
            )
        if not weights.sampled and (weights.values != 1).any():
            step.set_params(weight_type="counts")
    return model
