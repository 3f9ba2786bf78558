import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def simulate():
    """Constant cause-specific hazards, so that the true risk is the same at every landmark."""

    def draw(n, seed, *, horizon=2.0, censoring=0.2, competing=0.0, late=False, informative=0.0):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=n)
        rate = 0.15 * np.exp(0.9 * x)
        total = rate + competing
        entry = rng.uniform(0, 1.5, n) * late
        failure = entry + rng.exponential(1 / total)
        cause = np.where(rng.random(n) < rate / total, 1, 2)
        lost = entry + rng.exponential(1 / (censoring * np.exp(informative * x) + 1e-12))
        y = pd.DataFrame({"event": cause * (failure <= lost), "time": np.minimum(failure, lost)})
        y.attrs["competing_causes"] = True
        if late:
            y["entry"] = entry
        return pd.DataFrame({"x": x}), y, rate / total * -np.expm1(-total * horizon)

    return draw
