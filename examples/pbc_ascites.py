"""Does ascites, a yes-or-no sign, add to bilirubin and albumin in predicting death in the Mayo PBC trial?"""

import warnings

import sksurvjm as sj

X, y = sj.make_cohort(
    sj.datasets.load_pbc(),
    id="id",
    visit_time="year",
    event_time="years",
    event="death",
    baseline=["age"],
    varying=["log_bili", "albumin", "ascites"],
)
labs = ["log_bili", "albumin"]
models = {
    "labs": sj.JointModelPredictor(labs),
    "with ascites": sj.JointModelPredictor([*labs, sj.Marker("ascites", family="bernoulli")]),
}
# The other random effects explain all of the slope of ascites: a singular covariance, and a valid fit.
with warnings.catch_warnings(action="ignore", category=sj.BoundaryWarning):
    print(models["with ascites"].fit(X, y).summary().loc["hazard"].round(3))
    result = sj.compare_models(models, X, y, landmarks=[1, 2, 3, 4, 5], horizon=3, cv=5)
print(result.table("mean_scores")[["AUC", "Brier score"]].to_string())
print(result.table("mean_differences")[["AUC", "Brier score"]].to_string())
