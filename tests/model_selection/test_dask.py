import joblib
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import sksurvjm as sj

distributed = pytest.importorskip("distributed")
GRID = {"landmarks": [1, 3], "horizon": 3}
N_WORKERS = 2


class Tag:
    """Travels with a table and counts its arrivals; the workers are threads, so they share the count."""

    arrivals = 0

    def __reduce__(self):
        return Tag.arrive, ()

    @staticmethod
    def arrive():
        Tag.arrivals += 1
        return Tag()

    def __deepcopy__(self, memo):
        return self


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=N_WORKERS,
            threads_per_worker=1,
            processes=False,
            protocol="tcp://",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.amm.stop()  # or Dask drops an idle worker's copy of the data, and sends it again
        yield client


def test_a_cluster_gives_the_same_results(client, pbc_three, cox_models):
    X, y = pbc_three
    options = {"frailtyphregressor__ties": ["efron", "breslow"]}
    search = GridSearchCV(cox_models["start-stop"], options, scoring=sj.dynamic_scorer("auc", **GRID), cv=2)

    def run(n_jobs):
        return (
            sj.compare_models(cox_models, X, y, cv=2, n_jobs=n_jobs, verbose=False, **GRID).scores,
            sj.SuperLearner(cox_models, cv=2, n_jobs=n_jobs, **GRID).fit(X, y).weights_.to_frame(),
            pd.DataFrame(clone(search).set_params(n_jobs=n_jobs).fit(X, y).cv_results_["mean_test_score"]),
        )

    expected = run(None)
    with joblib.parallel_config(backend="dask", scatter=[X, y]):
        for found, wanted in zip(run(-1), expected, strict=True):
            pd.testing.assert_frame_equal(found, wanted, check_exact=True)


def test_each_worker_receives_the_data_once(client, draw_flat, exponential):
    X, y = draw_flat(500, 0)
    X.attrs["tag"] = Tag()
    with joblib.parallel_config(backend="dask"):
        sj.compare_models({"true": exponential()}, X, y, cv=10, n_jobs=-1, verbose=False, **GRID)
    assert 1 <= Tag.arrivals <= N_WORKERS
