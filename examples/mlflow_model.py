"""Log a model file to MLflow, load it in a new process, and score raw tables.

Needs `pip install "sksurvjm[mlflow]"`. The store is a temporary folder, and nothing leaves the machine.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
os.environ["MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR"] = "false"

import mlflow
import pandas as pd
from mlflow.types import ParamSchema, ParamSpec

import sksurvjm as sj

# MLflow asks for type hints, which a dict of tables cannot have, and for an example, which would log rows.
warnings.filterwarnings("ignore", category=UserWarning, module="mlflow")


class RiskModel(mlflow.pyfunc.PythonModel):
    """Takes a dict of the tables `subjects` and `visits`, and returns each patient's risk at a date."""

    def load_context(self, context):
        path = context.artifacts["model"]
        self.model, self.recipe = sj.load(path), sj.load_recipe(path)

    def predict(self, context, model_input, params=None):
        today = self.recipe.nest_visits(**model_input, at=params["at"])
        risk = sj.predict_risk(self.model, today, params["horizon"], landmark="last_visit")
        return risk.to_frame().assign(not_scored=[risk.attrs["not_scored"].get(id) for id in risk.index])


# MLflow keeps this file as the model's code, so that nothing is pickled.
mlflow.models.set_model(RiskModel())

SERVICE = """
import sys, mlflow, pandas as pd

model = mlflow.pyfunc.load_model(sys.argv[1])
tables = {name: pd.read_parquet(f"{name}.parquet") for name in ("subjects", "visits")}
model.predict(tables, params={"at": "1984-06-01"}).to_parquet("risks.parquet")
"""


def pbc_tables():
    """Return the PBC trial as two dated tables. The dates of enrolment are made up."""
    pbc = sj.datasets.load_pbc()
    enrolled = pd.Timestamp("1974-01-01") + pd.to_timedelta(12 * pbc["id"], "D")
    pbc = pbc.assign(
        enrolled=enrolled,
        taken=enrolled + pd.to_timedelta(pbc["day"], "D"),
        left=enrolled + pd.to_timedelta(pbc["futime"], "D"),
    )
    subjects = pbc[["id", "enrolled", "left", "death", "age", "sex"]].drop_duplicates()
    return subjects, pbc[["id", "taken", "bili", "albumin"]]


def main(folder):
    subjects, visits = pbc_tables()
    recipe = sj.Recipe(
        id="id",
        visit_time="taken",
        event_time="left",
        event="death",
        origin="enrolled",
        time_unit="years",
        baseline=["age", "sex"],
        varying=["bili", "albumin"],
    )
    X, y = recipe.make_cohort(subjects[subjects["id"] < 301], visits[visits["id"] < 301])
    model = sj.FrailtyPHRegressor(formula="age + sex + log(bili) + albumin").fit(X, y)
    sj.save(model, folder / "model.sjm", recipe=recipe)

    store = (folder / "mlruns").as_uri()
    mlflow.set_tracking_uri(store)
    parameters = ParamSchema([ParamSpec("at", "string", ""), ParamSpec("horizon", "double", 3.0)])
    with mlflow.start_run():
        logged = mlflow.pyfunc.log_model(
            name="pbc",
            python_model=__file__,
            artifacts={"model": str(folder / "model.sjm")},
            signature=mlflow.models.ModelSignature(params=parameters),
            pip_requirements=["sksurvjm"],
        )

    new = {"subjects": subjects[subjects["id"] >= 301], "visits": visits[visits["id"] >= 301]}
    for name, table in new.items():
        table.to_parquet(folder / f"{name}.parquet")
    environment = os.environ | {"MLFLOW_TRACKING_URI": store}
    subprocess.run([sys.executable, "-c", SERVICE, logged.model_uri], cwd=folder, env=environment, check=True)

    risks = pd.read_parquet(folder / "risks.parquet")
    here = sj.predict_risk(model, recipe.nest_visits(**new, at="1984-06-01"), 3, landmark="last_visit")
    pd.testing.assert_series_equal(risks["risk"], here, rtol=1e-12)
    print(risks["risk"].head(3).round(3).to_string())
    print(f"The new process gave the same risks for all {len(risks)} patients.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
