"""Two catheters in each patient share a frailty: compare its distributions, and find the outlying patient."""

import pandas as pd

import sksurvjm as sj

kidney = sj.datasets.load_kidney()
X, y = kidney[["age", "female", "id"]], kidney[["status", "time"]].rename(columns={"status": "event"})

laws = ("gamma", "inverse_gaussian", "lognormal")
fits = {frailty: sj.FrailtyPHRegressor(frailty, cluster="id").fit(X, y) for frailty in laws}
fits["none"] = sj.FrailtyPHRegressor().fit(X[["age", "female"]], y)
rows = {name: {"female": fit.coef_[1], "aic": fit.aic_} for name, fit in fits.items()}
print(pd.DataFrame(rows).T.round(2))

gamma = fits["gamma"]
lower, upper = gamma.profile_interval(X, y)
print(
    f"Variance {gamma.frailty_variance_:.2f} ({lower:.2f} to {upper:.2f}), p = {gamma.test_frailty().p:.3f}"
)
print(gamma.frailties_.nsmallest(3, "frailty").round(2))
