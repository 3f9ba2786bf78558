"""Does a transplant change survival? A covariate that changes during follow-up, in the Stanford data."""

import sksurvjm as sj

X, y = sj.from_start_stop(
    sj.datasets.load_heart(),
    id="id",
    start="start",
    stop="stop",
    event="event",
    baseline=["age", "year", "surgery"],
    varying=["transplant"],
)
model = sj.FrailtyPHRegressor().fit(X, y)
print(model.summary().round(3))
print(model.test_proportional_hazards(X, y).round(3))

# Patient 8 was still waiting on day 30. The second curve describes an association, not a treatment effect.
patient, days = X.loc[[8]], [90, 180, 365]
print(sj.predict_survival(model, patient, days, landmark=30).round(3))
print(sj.predict_survival(model, patient, days, landmark=30, path={"time": [60], "transplant": [1]}).round(3))
