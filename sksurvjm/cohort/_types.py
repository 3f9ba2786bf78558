"""What users may pass as a table, a cohort or an outcome."""

from typing import TypeAlias

import numpy as np
import pandas as pd
from narwhals.typing import IntoDataFrame
from numpy.typing import ArrayLike, NDArray

Table: TypeAlias = pd.DataFrame | IntoDataFrame
# A row per subject, with the history in one column; or time-fixed covariates; or a transformer's rows.
Cohort: TypeAlias = Table | ArrayLike
OutcomeTable: TypeAlias = Table | NDArray[np.void]
# One number for all, a Series by id, or an array by position.
PerSubject: TypeAlias = float | pd.Series | ArrayLike
