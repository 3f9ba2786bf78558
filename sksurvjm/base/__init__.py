"""What every estimator of the package shares."""

from sksurvjm.base._arguments import check_duration, read_grid, read_times
from sksurvjm.base._dynamic import DynamicEstimator
from sksurvjm.base._estimator import SurvivalEstimator, certain_before, conditioned
from sksurvjm.base._hazards import HazardsMixin
from sksurvjm.base._likelihood import LikelihoodMixin, LikelihoodRatioTest, likelihood_ratio_test
from sksurvjm.base._nested import fit_with, innermost, is_search, takes_groups, unwrap, weight_parameter
from sksurvjm.base._partitioned import (
    Counts as Counts,
    Partition as Partition,
    PartitionedCohort as PartitionedCohort,
    check_partition as check_partition,
)
from sksurvjm.base._path import Path, Plan
from sksurvjm.base._request import (
    Capability,
    Landmark,
    Prediction,
    Request,
    WhichFrailty,
    check_one_row_each,
    read_subjects,
)
from sksurvjm.base._support import Quantity, Ranges, outside, pooled_ranges as pooled_ranges, ranges_of
from sksurvjm.base._unseen import UnseenLevels, clone_averaging, copy_averaging
from sksurvjm.base._weights import Weights, WeightType, clone_for_weights, read_sample_weight, read_weights

__all__ = [
    "Capability",
    "DynamicEstimator",
    "HazardsMixin",
    "Landmark",
    "LikelihoodMixin",
    "LikelihoodRatioTest",
    "Path",
    "Plan",
    "Prediction",
    "Quantity",
    "Ranges",
    "Request",
    "SurvivalEstimator",
    "UnseenLevels",
    "WeightType",
    "Weights",
    "WhichFrailty",
    "certain_before",
    "check_duration",
    "check_one_row_each",
    "clone_averaging",
    "clone_for_weights",
    "conditioned",
    "copy_averaging",
    "fit_with",
    "innermost",
    "is_search",
    "likelihood_ratio_test",
    "outside",
    "ranges_of",
    "read_grid",
    "read_sample_weight",
    "read_subjects",
    "read_times",
    "read_weights",
    "takes_groups",
    "unwrap",
    "weight_parameter",
]
