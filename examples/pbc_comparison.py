"""Six ways to predict death within three years in the Mayo PBC trial, compared on the same folds."""

from pathlib import Path

from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import sksurvjm as sj

markers = ["log_bili", "albumin", "log_protime"]
X, y = sj.make_cohort(
    sj.datasets.load_pbc(),
    id="id",
    visit_time="year",
    event_time="years",
    event="death",
    baseline=["age"],
    varying=markers,
)
grid = {"landmarks": [1, 2, 3, 4, 5], "horizon": 3}

first_visit_only = FunctionTransformer(sj.as_of, kw_args={"landmark": 0})
forest = RandomForestClassifier(n_estimators=20, min_samples_leaf=10, random_state=0)
models = {
    "baseline Cox": make_pipeline(first_visit_only, sj.FrailtyPHRegressor(frailty=None)),
    "start-stop": make_pipeline(sj.StartStopSplitter(), sj.FrailtyPHRegressor(frailty=None)),
    "landmark Cox": make_pipeline(sj.LandmarkBuilder(**grid), sj.FrailtyPHRegressor()),
    "landmark forest": make_pipeline(sj.LandmarkBuilder(**grid), sj.LandmarkPredictor(forest, n_bins=3)),
    "joint": sj.JointModelPredictor(markers),
}
models["super learner"] = sj.SuperLearner(dict(models), cv=3, **grid)

result = sj.compare_models(models, X, y, cv=5, **grid)
print(result.describe())
columns = ["AUC", "Brier score", "Observed over expected", "Calibration slope"]
print(result.table("mean_scores")[columns].to_string())
print("\nEach model less the landmark Cox model, or the reverse")
differences = result.table("mean_differences")[["AUC", "Brier score"]]
print(differences.query("'landmark Cox' == model or 'landmark Cox' == versus").to_string())

output = Path("output")
output.mkdir(exist_ok=True)
result.plot().savefig(output / "pbc_six_models.png", dpi=80)
