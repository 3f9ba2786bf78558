"""Fit a landmark Cox model to one arm of the Mayo PBC trial, and validate it in the other."""

from pathlib import Path

from matplotlib import pyplot
from sklearn.pipeline import make_pipeline

import sksurvjm as sj

pbc = sj.datasets.load_pbc()
columns = {"id": "id", "visit_time": "year", "event_time": "years", "event": "death"}
covariates = {"baseline": ["age"], "varying": ["log_bili", "albumin"]}
X, y = sj.make_cohort(pbc[pbc["trt"] == 1], **columns, **covariates)
X_new, y_new = sj.make_cohort(pbc[pbc["trt"] == 0], **columns, **covariates)

grid = {"landmarks": [1, 2, 3, 4, 5], "horizon": 3}
model = make_pipeline(sj.LandmarkBuilder(**grid), sj.FrailtyPHRegressor()).fit(X, y)
print(sj.validate_models({"landmark Cox": model}, X_new, y_new, verbose=False, **grid))

figure, axes = pyplot.subplot_mosaic("aabbcc;dddeee", figsize=(11, 6.5), layout="constrained")
for display, panel in ((sj.RocDisplay, "a"), (sj.CalibrationDisplay, "b"), (sj.DecisionCurveDisplay, "c")):
    display.from_estimator(model, X_new, y_new, landmark=2, horizon=3, name="Landmark 2", ax=axes[panel])
older = (X_new["age"] >= 50).map({False: "under 50", True: "50 or older"})
sj.LandmarkScoreDisplay.from_estimator(
    model, X_new, y_new, metric="brier", by=older, name="Cox", ax=axes["d"], **grid
)
sj.CoefficientDisplay.from_estimator(model, ax=axes["e"])

output = Path("output")
output.mkdir(exist_ok=True)
figure.savefig(output / "pbc_validation.png", dpi=80)
