"""Version 1 of the format: its files open for ever, and its page is enough to compute a risk."""

import json
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import sksurvjm as sj
from sksurvjm.__main__ import compile_kernels
from tests.io.zoo import CASES, NAMES, TODAY, Case, fitted, score

FOLDER = Path(__file__).parent / "version_1"
KEPT = sorted(path.stem for path in FOLDER.glob("*.sjm"))


def table(name, *dates):
    return pd.read_csv(FOLDER / f"{name}.csv", parse_dates=list(dates), float_precision="round_trip")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", KEPT)
def test_a_file_of_version_1_gives_its_predictions(name):
    path = FOLDER / f"{name}.sjm"
    tables = (
        table("subjects", "enrolled", "referred", "examined", "left"),
        table("visits", "taken"),
        table("events", "time"),
    )
    found = score(name, sj.load(path), sj.load_recipe(path), tables)
    expected = table("predictions").query("model == @name").set_index("id")[found.columns]
    assert expected["estimate"].notna().sum() >= 3
    # A joint model's integrals are good to about 1e-5, and their rules may improve.
    tolerance = 1e-4 if name.startswith("joint") else 1e-6
    assert_frame_equal(found, expected, rtol=tolerance, check_index_type=False)


def test_every_kind_of_model_has_a_file():
    assert set(NAMES) <= set(KEPT)
    for name in KEPT:
        with zipfile.ZipFile(FOLDER / f"{name}.sjm") as archive:
            assert json.loads(archive.read("manifest.json"))["version"] == 1


def cox_risk(path, patient, start, end):
    """Compute a risk from the page on the format, with nothing but zipfile, json and NumPy."""
    with zipfile.ZipFile(path) as archive:
        model, stored = json.loads(archive.read("model.json"))["model"]["fitted"], archive.read("arrays.bin")
    hazard = model["hazards"][0]
    design, baseline = hazard["design"], hazard["baseline"]

    def array(name):
        kind = {"float64": "<f8", "int64": "<i8"}[baseline[name]["type"]]
        return np.frombuffer(stored, kind, baseline[name]["shape"][0], baseline[name]["offset"])

    def evaluate(node):
        if "op" in node:
            return getattr(np, node["op"])(*map(evaluate, node["args"]))
        return patient[node["variable"]] if "variable" in node else node.get("number", node.get("text"))

    def column(number, place):
        factor = design["factors"][number]
        value = evaluate(factor["expression"])
        return value == factor["levels"][place] if factor["type"] == "categories" else value

    eta = sum(column(number, 0) for number in design["offsets"]) - hazard["offset_centre"]
    for term, coefficient in zip(design["terms"], hazard["coefficients"], strict=True):
        x = np.prod([column(*part) for part in term["product"]])
        eta += coefficient["estimate"] * (x - coefficient["centre"])
    stratum = model["strata"]["levels"].index(patient[model["strata"]["columns"][0]])
    counted = (array("stratum") == stratum) & (array("time") > start) & (array("time") <= end)
    return 1 - np.exp(-np.exp(eta) * array("jump")[counted].sum())


def test_a_cox_risk_from_the_file_alone(tmp_path):
    _, _, _, X, y = fitted("cox")
    model = sj.FrailtyPHRegressor(formula="age * sex + log(level) + offset(0.1 * dose)", strata="trt").fit(
        X, y
    )
    sj.save(model, tmp_path / "cox.sjm")
    patients = pd.DataFrame(
        {"age": [52, 71], "sex": ["f", "m"], "trt": [1, 0], "level": [0.5, 3], "dose": [0, 2]}
    )
    risks = [cox_risk(tmp_path / "cox.sjm", patient, 0.5, 3) for patient in patients.to_dict("records")]
    np.testing.assert_allclose(risks, sj.predict_risk(model, patients, 2.5, landmark=0.5), rtol=1e-12)


SERVICE = """
import json, sys, warnings
from pathlib import Path
import pandas as pd
from numba.core import event
import sksurvjm as sj

folder = Path(sys.argv[1])
subjects = pd.read_csv(folder / "subjects.csv", parse_dates=["enrolled", "referred", "examined", "left"])
visits = pd.read_csv(folder / "visits.csv", parse_dates=["taken"])
events = pd.read_csv(folder / "events.csv", parse_dates=["time"])
warnings.simplefilter("ignore")
with event.install_recorder("numba:compile") as compiled:
    for name, (kind, cause) in json.loads(sys.argv[3]).items():
        model, recipe = sj.load(folder / f"{name}.sjm"), sj.load_recipe(folder / f"{name}.sjm")
        happened = events[events["event"] == kind] if kind else None
        today = recipe.nest_visits(subjects, visits, events=happened, at=sys.argv[2])
        assert sj.predict_risk(model, today, 1, landmark="last_visit", cause=cause).notna().any()
print(sorted({each.data["dispatcher"].py_func.__name__ for _, each in compiled.buffer}))
"""


def test_nothing_is_compiled_after_the_compile_command():
    with warnings.catch_warnings(action="ignore"):
        compile_kernels()
    cases = {name: CASES.get(name, Case(None)) for name in KEPT}
    asked = json.dumps({name: (case.event, case.cause) for name, case in cases.items()})
    command = [sys.executable, "-c", SERVICE, str(FOLDER), TODAY, asked]
    assert subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip() == "[]"
