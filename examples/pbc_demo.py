"""Which model best predicts death in the next three years for the Mayo PBC patients?"""

from pathlib import Path

from sklearn.pipeline import make_pipeline

import sksurvjm as sj

X, y = sj.make_cohort(
    sj.datasets.load_pbc(),
    id="id",
    visit_time="year",
    event_time="years",
    event="death",
    baseline=["age", "trt"],
    varying=["log_bili", "albumin"],
)
landmarks = [1, 2, 3, 4, 5]
models = {
    "start-stop": make_pipeline(sj.StartStopSplitter(), sj.FrailtyPHRegressor()),
    "landmark": make_pipeline(sj.LandmarkBuilder(landmarks=landmarks, horizon=3), sj.FrailtyPHRegressor()),
    "joint": sj.JointModelPredictor(markers=["log_bili", "albumin"]),
}
result = sj.compare_models(models, X, y, landmarks=landmarks, horizon=3, cv=5)
print(result)
print("\nMean over the landmarks, with 95% intervals")
print(result.table("mean_scores")[["AUC", "Brier score", "Calibration slope"]].to_string())

path = Path("output/pbc_comparison.png")
path.parent.mkdir(exist_ok=True)
result.plot().savefig(path, dpi=100)
print(f"\nSaved {path}")
