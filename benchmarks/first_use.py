"""Print the seconds that a fresh process takes to import the package, and for its first two joint fits."""

import json
import time

start = time.perf_counter()
import sksurvjm as sj  # noqa: E402

seconds = {"import": time.perf_counter() - start}
X, y = sj.make_cohort(
    sj.datasets.load_pbc(),
    id="id",
    visit_time="year",
    event_time="years",
    event="death",
    baseline=["trt", "age"],
    varying=["log_bili"],
)
for name in ("first fit", "second fit"):
    start = time.perf_counter()
    sj.JointModelPredictor(["log_bili"], baseline="weibull").fit(X, y).summary()
    seconds[name] = time.perf_counter() - start
print(json.dumps(seconds))
