"""The likelihoods with a step and with a smooth baseline, on plain arrays, and their maximum."""

from sksurvjm.frailty.likelihood._diagnostics import (
    TRANSFORMS as TRANSFORMS,
    expected_events as expected_events,
    inverse_information as inverse_information,
    profile_interval as profile_interval,
    proportional_hazards_test as proportional_hazards_test,
    schoenfeld_residuals as schoenfeld_residuals,
)
from sksurvjm.frailty.likelihood._errors import (
    CovarianceParts as CovarianceParts,
    errors_of as errors_of,
    pool_errors as pool_errors,
    step_curve as step_curve,
)
from sksurvjm.frailty.likelihood._kernels import place_rows as place_rows
from sksurvjm.frailty.likelihood._maximise import (
    FitSettings as FitSettings,
    Likelihood as Likelihood,
    LikelihoodFit as LikelihoodFit,
    estimate as estimate,
    evaluated as evaluated,
)
from sksurvjm.frailty.likelihood._partitioned import (
    PartitionedSmooth as PartitionedSmooth,
    PartitionedSteps as PartitionedSteps,
)
from sksurvjm.frailty.likelihood._path import held_out_path as held_out_path
from sksurvjm.frailty.likelihood._sample import LikelihoodData as LikelihoodData
from sksurvjm.frailty.likelihood._smooth import SmoothLikelihood as SmoothLikelihood
from sksurvjm.frailty.likelihood._step import StepLikelihood as StepLikelihood
from sksurvjm.frailty.likelihood._subdistribution import (
    SubdistributionLikelihood as SubdistributionLikelihood,
)
from sksurvjm.frailty.likelihood._sweeps import RiskSets as RiskSets
from sksurvjm.frailty.likelihood._unseen import HiddenData as HiddenData, UnseenLikelihood as UnseenLikelihood
