"""Recurrent infections in a trial of interferon: a patient's past infections predict their next."""

import sksurvjm as sj

X, y = sj.from_start_stop(
    sj.datasets.load_cgd(),
    id="id",
    start="tstart",
    stop="tstop",
    event="status",
    baseline=["interferon", "age"],
    recurrent=True,
)
model = sj.FrailtyPHRegressor().fit(X, y)
print(model.summary().round(3))
print("On gap time:", sj.FrailtyPHRegressor(time_scale="gap").fit(X, y).summary().round(3), sep="\n")

# At day 200, for the next 100 days, from what was known then.
followed = X[y["time"] > 200]
outlook = model.predict_frailty(sj.as_of(followed, 200)).assign(
    next_infection=sj.predict_risk(model, followed, 100, landmark=200),
    expected_count=sj.predict_event_count(model, followed, [300], landmark=200)[300],
)
print(outlook.nlargest(5, "expected_count").round(2))
