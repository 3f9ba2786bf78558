"""Log a model file to MLflow, serve it with MLflow's own scoring server, and score a ward through it.

Needs `pip install "sksurvjm[mlflow]"`. The store is a temporary folder, the server listens on the loopback
address alone, and nothing leaves the machine.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from importlib.metadata import version
from pathlib import Path

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
os.environ["MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR"] = "false"

import mlflow
import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.types import ParamSchema, ParamSpec
from sklearn.pipeline import make_pipeline

import sksurvjm as sj

# MLflow asks for type hints, which a dict of tables cannot have, and for an example, which would log rows.
warnings.filterwarnings("ignore", category=UserWarning, module="mlflow")

LOOPBACK = "127.0.0.1"


class RiskModel(mlflow.pyfunc.PythonModel):
    """Gives each subject's id, their risk at the date `at`, and the reason if they have none.

    It takes one long table, with a row for each result, or a dict of `subjects`, `visits` and any `events`.
    """

    def load_context(self, context):
        path = context.artifacts["model"]
        self.model, self.recipe = sj.load(path), sj.load_recipe(path)

    def predict(self, context, model_input, params=None):
        several = isinstance(model_input, dict) and "subjects" in model_input
        given = model_input if several else {"subjects": model_input}
        try:
            tables = {name: self.table(rows) for name, rows in given.items()}
            today = self.recipe.nest_visits(**tables, at=params["at"], errors="not_scored")
            with warnings.catch_warnings(action="ignore", category=sj.UndefinedWarning):
                risk = sj.predict_risk(self.model, today, params["horizon"], landmark="last_visit")
        except sj.DataError as error:  # the server keeps the text of any other error from its client
            raise MlflowException.invalid_parameter_value(str(error)) from error
        # The reply has no index, and JSON has no NaN.
        reply = pd.DataFrame({"risk": risk.astype(object).where(risk.notna(), None)})
        return reply.assign(not_scored=sj.why_not_scored(risk)).reset_index()

    def table(self, rows):
        """Return a table from JSON, which has dates as text, and no columns if it has no rows."""
        recipe = self.recipe
        table = pd.DataFrame(list(rows) if isinstance(rows, np.ndarray) else rows)
        times = [
            recipe.origin,
            recipe.entry_time,
            recipe.event_time,
            recipe.visit_time,
            recipe.available_time,
        ]
        if table.columns.empty:
            names = [*np.ravel(recipe.id), *times, *recipe.baseline, recipe.test, recipe.value, recipe.unit]
            names += [*recipe.varying * (recipe.test is None), "time", "event"]
            return pd.DataFrame(columns=[name for name in dict.fromkeys(names) if isinstance(name, str)])
        for name in table.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz", "category"]):
            # MLflow wraps single values in arrays.
            column = table[name].map(lambda value: value.item() if isinstance(value, np.ndarray) else value)
            table[name] = column.map(as_date, na_action="ignore") if name in [*times, "time"] else column
        return table


def as_date(text):
    """Return ISO text as a date. Other text stays, so that it costs only its own subject their score."""
    date = pd.to_datetime(str(text), format="ISO8601", errors="coerce")
    return text if pd.isna(date) else date


# MLflow keeps this file as the model's code, so that nothing is pickled.
mlflow.models.set_model(RiskModel())


def log(path, horizon):
    """Log a model file that has a recipe, and return MLflow's record of it."""
    parameters = ParamSchema([ParamSpec("at", "string", ""), ParamSpec("horizon", "double", float(horizon))])
    with mlflow.start_run():
        return mlflow.pyfunc.log_model(
            name="ward",
            python_model=__file__,
            artifacts={"model": str(path)},
            signature=mlflow.models.ModelSignature(params=parameters),
            pip_requirements=[f"sksurvjm[mlflow]=={version('sksurvjm')}"],
        )


@contextmanager
def serving(folder):
    """Run MLflow's scoring server for a logged model, and yield a function that posts JSON to it."""
    with socket.create_server((LOOPBACK, 0)) as free:
        port = free.getsockname()[1]

    def send(method, path, payload=None):
        connection = HTTPConnection(LOOPBACK, port, timeout=120)
        try:
            connection.request(method, path, payload, {"Content-Type": "application/json"})
            return connection.getresponse().read()
        finally:
            connection.close()

    command = [sys.executable, "-m", "mlflow", "models", "serve", "--env-manager", "local"]
    command += ["--model-uri", str(folder), "--host", LOOPBACK, "--port", str(port)]
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with tempfile.TemporaryFile("w+") as output:
        server = subprocess.Popen(
            command, env=environment, stdout=output, stderr=output, start_new_session=True
        )
        try:
            deadline = time.monotonic() + 300
            while True:
                with suppress(ConnectionError):
                    send("GET", "/ping")
                    break
                if server.poll() is not None or time.monotonic() > deadline:
                    output.seek(0)
                    raise RuntimeError(f"The server did not start:\n{output.read()}")
                time.sleep(0.2)
            yield lambda payload: json.loads(send("POST", "/invocations", json.dumps(payload)))
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)  # the server and its worker
            server.wait()


def as_json(table, orient="records"):
    """Return a table as plain lists and dicts."""
    return json.loads(table.to_json(orient=orient, date_format="iso", index=False))


def train(path):
    """Fit a model to a simulated hospital, and save it with its recipe."""
    recipe = sj.Recipe(
        id="stay",
        patient="patient",
        origin="admitted",
        time_unit="hours",
        event_time="left",
        event="outcome",
        event_codes={"icu": 1, "home": 2},
        baseline=["age"],
        visit_time="taken",
        available_time="reported",
        test="test",
        value="value",
    )
    X, y = recipe.make_cohort(*sj.datasets.make_hospital(500, random_state=0), extract="2024-07-01")
    model = make_pipeline(sj.LandmarkBuilder(every=12, horizon=24, impute=True), sj.FrailtyPHRegressor())
    sj.save(model.fit(X, y), path, recipe=recipe)
    return model, recipe


def main(folder):
    model, recipe = train(folder / "ward.sjm")
    mlflow.set_tracking_uri((folder / "mlruns").as_uri())
    logged = Path(mlflow.artifacts.download_artifacts(log(folder / "ward.sjm", 24).model_uri))
    print(*(line for line in (logged / "requirements.txt").read_text().split() if "sksurvjm" in line))

    now = "2024-07-10"
    stays, results = sj.datasets.make_hospital(60, start="2024-07-01", extract=now, random_state=1)
    stays = stays[stays["left"].isna()]
    results = results[results["patient"].isin(stays["patient"])].astype({"value": object})
    results.iloc[0, results.columns.get_loc("value")] = "<5"
    with warnings.catch_warnings(action="ignore", category=sj.UndefinedWarning):
        today = recipe.nest_visits(stays, results, at=now, errors="not_scored")
        here = sj.predict_risk(model, today, 24, landmark="last_visit")

    long = stays.merge(results, how="left")
    rows = as_json(long)
    forms = {
        "dataframe_records": {"dataframe_records": rows},
        "dataframe_split": {"dataframe_split": as_json(long, "split")},
        "instances": {"instances": rows},
        "inputs, by row": {"inputs": rows},
        "inputs, by column": {"inputs": {name: [row[name] for row in rows] for name in long}},
        "inputs, two tables": {"inputs": {"subjects": as_json(stays), "visits": as_json(results)}},
    }
    params = {"params": {"at": now}}
    with serving(logged) as post:
        for name, payload in forms.items():
            reply = post(payload | params)
            assert "predictions" in reply, reply
            served = pd.DataFrame(reply["predictions"]).set_index("stay")
            pd.testing.assert_series_equal(served["risk"], here, rtol=1e-12)
            print(f"{name}: the same risks for all {len(served)} stays")
        print("not scored:", served["not_scored"].dropna().to_dict())
        print("an empty ward:", post({"dataframe_records": []} | params))
        refusal = post({"inputs": {"subjects": as_json(stays), "visits": []}} | params)
        print("no results:", refusal["message"].splitlines()[-1].partition(", which")[0])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
