import re
from html import unescape

import pandas as pd
import pytest
from sklearn.exceptions import FitFailedWarning
from sklearn.pipeline import make_pipeline

import sksurvjm as sj


def _cox(formula):
    return make_pipeline(sj.StartStopSplitter(), sj.FrailtyPHRegressor(formula=formula))


def _words(comparison, path):
    comparison.save_html(path)
    page = path.read_text(encoding="utf-8")
    return unescape(re.sub(r"<[^>]*>", "", page.split("<body>")[1])), page


def test_the_page_asks_the_question_then_answers_it(tmp_path):
    table, start = sj.datasets.load_pbc().rename(columns={"death": "<death>"}), pd.Timestamp("2000-01-01")
    for name in ("day", "futime"):
        table[name] = start + pd.to_timedelta(table[name], "D")
    names = {"id": "id", "visit_time": "day", "event_time": "futime", "event": "<death>"}
    X, y = sj.make_cohort(
        table, **names, origin=start, time_unit="years", baseline=["age", "trt"], varying=["log_bili"]
    )
    models = {
        "age": _cox("age"),
        "bili": _cox("age + log_bili"),
        "arm": _cox("age + log_bili + trt"),
        "bad": _cox("none"),
    }
    with pytest.warns(FitFailedWarning):
        result = sj.compare_models(models, X, y, landmarks=[1], horizon=3, cv=2, verbose=False)
    text, page = _words(result, tmp_path / "report.html")

    assert "at risk at 1 year after the start" in text
    assert "risk of <death> within the next 3 years?" in text
    best = result.mean_scores["brier"].idxmin()
    (other,) = {"bili", "arm"} - {best}
    assert f"{best} had the lowest Brier score, {result.mean_scores.loc[best, 'brier']:.3f} (" in text
    gap = result.mean_differences.loc["arm", "bili"]
    assert gap["brier_lower"] < 0 < gap["brier_upper"]
    assert f"Its lead over age is clear. Its lead over {other} is not clear" in text
    assert "bad has no scores, because it failed in 2 of 2 runs" in text
    assert re.findall("<h2>(.*)</h2>", page)[:4] == [
        "The question",
        "Which model did best",
        "Figures",
        "Tables",
    ]
    assert not re.search(r"n_at_risk|n_cases|fit_time|cause 1|\bnan\b", text)


def test_one_model_few_events_and_no_unit(pbc, tmp_path):
    models = {"cox": _cox("age + log_bili").fit(*pbc)}
    result = sj.validate_models(models, *pbc, landmarks=[11], horizon=1.5, metrics=["auc"], verbose=False)
    text, _ = _words(result, tmp_path / "report.html")
    assert "at time 11." in text
    assert "risk of death within the next 1.5 time units?" in text
    assert "cox had a mean AUC of" in text
    assert "fewer than 10 events after landmark 11" in text
    assert "lead" not in text
