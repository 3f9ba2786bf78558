import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.pipeline import make_pipeline

import sksurvjm as sj

WINDOW = {"landmark": 2, "horizon": 3}
ODD_NAME = r"_<b>$\cost{ in $"


@pytest.fixture(scope="module")
def model(pbc):
    cox = sj.FrailtyPHRegressor(frailty=None, formula="age + log_bili + albumin")
    return make_pipeline(sj.StartStopSplitter(), cox).fit(*pbc)


@pytest.fixture
def ax():
    return Figure().subplots()


def _legend(ax):
    ax.figure.draw_without_rendering()
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize(
    ("display", "points"),
    [
        (sj.RocDisplay, lambda *args: sj.dynamic_roc_curve(*args, **WINDOW).table[["fpr", "tpr"]]),
        (sj.CalibrationDisplay, lambda *args: sj.dynamic_calibration(*args, **WINDOW).curve.iloc[:, :2]),
        (
            sj.DecisionCurveDisplay,
            lambda *args: sj.dynamic_decision_curve(*args, **WINDOW).table["net_benefit"].reset_index(),
        ),
    ],
)
def test_a_curve_display_draws_its_metric(pbc, model, ax, display, points):
    X, y = pbc
    risk = sj.predict_risk(model, X, 3, landmark=2)
    first = display.from_estimator(model, X, y, ax=ax, **WINDOW)
    second = display.from_predictions(y, risk, name=ODD_NAME, ax=ax, **WINDOW)
    for drawn in (first, second):
        assert drawn.ax_ is ax
        np.testing.assert_allclose(drawn.lines_[0].get_xydata(), points(y, risk), atol=1e-12)
    assert first.lines_[0].get_color() != second.lines_[0].get_color()
    legend = _legend(ax)
    assert legend[0].startswith("FrailtyPHRegressor")
    assert "cost{ in" in legend[-1]
    assert len(legend) == 2 + (display is sj.DecisionCurveDisplay)


@pytest.mark.parametrize("display", [sj.RocDisplay, sj.CalibrationDisplay, sj.DecisionCurveDisplay])
def test_subgroups_get_a_line_each_and_an_undefined_curve_is_empty(pbc, model, ax, display):
    X, y = pbc
    drawn = display.from_estimator(model, X, y, by=X["age"] < 40, name="Cox", ax=ax, **WINDOW)
    assert [label.split(" (AUC")[0] for label in _legend(ax)[:2]] == ["Cox, False", "Cox, True (sparse)"]
    assert len(drawn.lines_) == 2
    with pytest.warns(sj.UndefinedWarning):
        empty = display.from_estimator(model, X, y, landmark=50, horizon=1, ax=Figure().subplots())
    assert np.isnan(empty.lines_[0].get_ydata()).all()


def test_scores_by_landmark(pbc, model, ax):
    X, y = pbc
    expected = [
        sj.dynamic_brier(y, sj.predict_risk(model, X, 3, landmark=s), landmark=s, horizon=3) for s in (1, 4)
    ]
    drawn = sj.LandmarkScoreDisplay.from_estimator(
        model, X, y, landmarks=[4, 1], horizon=3, metric="brier", ax=ax
    )
    np.testing.assert_allclose(
        drawn.lines_[0].get_xydata(), [[1, expected[0].estimate], [4, expected[1].estimate]]
    )
    np.testing.assert_allclose(ax.lines[1].get_ydata()[3:5], expected[1].interval())
    assert ax.get_ylabel() == "Brier score"
    assert ax.get_ylim()[0] < expected[0].lower < expected[1].upper < ax.get_ylim()[1]
    options = {"landmarks": [1, 4], "horizon": 3, "metric": "integrated_brier", "by": "trt"}
    assert len(sj.LandmarkScoreDisplay.from_estimator(model, X, y, ax=ax, **options).lines_) == 2


def test_coefficients_are_shown_as_hazard_ratios(model, ax):
    drawn = sj.CoefficientDisplay.from_estimator(model, ax=ax)
    np.testing.assert_allclose(drawn.points_.get_xdata(), np.exp(model[-1].coef_))
    assert [label.get_text() for label in ax.get_yticklabels()] == ["age", "log_bili", "albumin"]
    assert ax.get_xscale() == "log"
    with pytest.raises(ValueError, match="the parts are"):
        sj.CoefficientDisplay.from_estimator(model, parts="albumin", ax=ax)


def test_every_transitions_coefficients_are_hazard_ratios(ax):
    events = {"recurrence": ("recurrence_time", "recurrence")}
    names = {"id": "id", "event_time": "time", "event": "death", "baseline": ["node4"], "events": events}
    cox = make_pipeline(sj.StartStopSplitter(), sj.FrailtyPHRegressor())
    cox.fit(*sj.make_cohort(sj.datasets.load_colon(), **names))
    drawn = sj.CoefficientDisplay.from_estimator(cox, ax=ax)
    np.testing.assert_allclose(drawn.points_.get_xdata(), np.exp(cox[-1].summary()["coef"]))
    assert "recurrence -> death: node4" in [label.get_text() for label in ax.get_yticklabels()]


class _Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.found = []
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.found.append((tag, dict(attrs)))


def test_a_comparison_is_one_figure_and_one_self_contained_page(pbc, model, tmp_path):
    X, y = pbc
    result = sj.validate_models(
        {"cox": model, ODD_NAME: model}, X, y, landmarks=[1, 4], horizon=3, by="trt", verbose=False
    )
    figure = result.plot(Figure())
    assert [ax.get_ylabel() for ax in figure.axes[:3]] == ["AUC", "Brier score", "Observed risk"]
    np.testing.assert_array_equal(figure.axes[0].lines[0].get_ydata(), result.scores.loc["cox", "auc"])
    assert len(figure.legends[0].get_texts()) == 2

    result.save_html(tmp_path / "report.html", title="<script>Études</script>")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    tags = _Tags(page).found
    assert not {"script", "b", "link"} & {tag for tag, _ in tags}
    sources = [attrs["src"] for _, attrs in tags if "src" in attrs]
    assert len(sources) == 3
    assert all(source.startswith("data:image/png") for source in sources)
    assert re.search(rf"{result.scores['auc'].iloc[0]:.3f} \(0\.\d+ to 0\.\d+\)", page)
    assert "By subgroup" in page
    assert "Études" in page


@pytest.fixture(scope="module")
def joint(pbc):
    return sj.JointModelPredictor(["log_bili", "albumin"]).fit(*pbc)


def test_a_patients_figure_shows_the_predictions_and_nothing_after_the_landmark(joint, pbc, ax):
    patient, visits = pbc[0].loc[[4]], sj.datasets.load_pbc().query("id == 4 and year <= 3")
    shown = sj.PatientDisplay.from_estimator(joint, patient, 8, landmark=3, level=0.9, ax=ax)
    assert list(shown.marker_axes_) == ["log_bili", "albumin"]
    for name, panel in shown.marker_axes_.items():
        points, trajectory = panel.lines
        np.testing.assert_allclose(points.get_xydata(), visits[["year", name]])
        fitted = joint.predict_markers(sj.as_of(patient, 3), trajectory.get_xdata()).xs(name, level="marker")
        np.testing.assert_allclose(trajectory.get_ydata(), fitted["mean"])
    (curve,), (band,) = shown.survival_ax_.lines, shown.survival_ax_.collections
    expected = sj.predict_survival_interval(joint, patient, curve.get_xdata(), landmark=3, level=0.9)
    np.testing.assert_array_equal(curve.get_xydata()[0], [3, 1])
    np.testing.assert_allclose(curve.get_ydata(), expected["estimate"])
    assert band.get_paths()[0].vertices.min(axis=0) == pytest.approx([3, expected["lower"].min()])


def test_a_patients_figure_marks_the_events_so_far(ax):
    rows = sj.datasets.load_cgd()
    names = {"id": "id", "start": "tstart", "stop": "tstop", "event": "status"}
    X, y = sj.from_start_stop(rows, **names, baseline=["age"], recurrent=True)
    model = make_pipeline(sj.StartStopSplitter(), sj.FrailtyPHRegressor()).fit(X, y)
    shown = sj.PatientDisplay.from_estimator(model, X.loc[[2]], 350, landmark=200, level=None, ax=ax)
    expected = rows.query("id == 2 and status == 1 and tstop <= 200")["tstop"]
    np.testing.assert_array_equal(shown.event_ax_.lines[0].get_xdata(), expected)
    assert [label.get_text() for label in shown.event_ax_.get_yticklabels()] == ["event"]


def test_landmarks_far_from_zero_keep_their_digits(model, pbc, ax):
    y, risk = pbc[1].assign(entry=2e6, time=pbc[1]["time"] + 2e6), pbc[0]["age"]
    sj.LandmarkScoreDisplay.from_predictions(y, {2e6 + 0.5: risk, 2e6 + 1: risk}, horizon=3, ax=ax)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["2000000.5", "2000001"]


def test_a_patients_figure_takes_any_model(model, pbc, ax):
    shown = sj.PatientDisplay.from_estimator(model, pbc[0].loc[[4]], [5, 4, 1], landmark=2, level=None, ax=ax)
    expected = sj.predict_survival(model, pbc[0].loc[[4]], [2, 4, 5], landmark=2).iloc[0]
    np.testing.assert_allclose(shown.survival_ax_.lines[0].get_xydata(), expected.reset_index())
    assert [len(panel.lines) for panel in shown.marker_axes_.values()] == [1] * 6
    assert not shown.survival_ax_.collections
    chosen = sj.PatientDisplay.from_estimator(
        model, pbc[0].loc[[4]], 5, landmark=2, fields=["albumin"], ax=ax
    )
    assert list(chosen.marker_axes_) == ["albumin"]
    with pytest.raises(ValueError, match="one patient"):
        sj.PatientDisplay.from_estimator(model, pbc[0], 5, landmark=2)
    with pytest.raises(ValueError, match="past the landmark"):
        sj.PatientDisplay.from_estimator(model, pbc[0].loc[[4]], 1, landmark=2)


@pytest.mark.parametrize("visits", [[], [0.0]])
def test_a_patient_with_little_history_and_an_odd_marker_name(ax, visits):
    given = sj.JointModelPredictor.from_parameters(
        {f"value({ODD_NAME})": 0.0},
        marker_parameters={ODD_NAME: {"Intercept": 0, "time": 1, "residual_sd": 1}},
        baseline_parameters={"rate": 0.5},
        random_effects_covariance=np.eye(2),
    )
    labs = pd.DataFrame({"id": 1, "t": np.array(visits), ODD_NAME: 2.0})
    X = sj.nest_visits(pd.DataFrame({"id": [1]}), labs, id="id", visit_time="t", varying=[ODD_NAME])
    shown = sj.PatientDisplay.from_estimator(given, X, 2, landmark="last_visit", ax=ax)
    ax.figure.draw_without_rendering()
    np.testing.assert_allclose(shown.survival["estimate"], np.exp(-shown.survival.index / 2))
