"""The compile cache, in fresh processes on a small package of kernels."""

import io
import os
import subprocess
import sys
from typing import NamedTuple

import numba
import numpy as np
import pytest

from sksurvjm.joint.kernels import lanes, shapes, views
from sksurvjm.joint.kernels.units import _integrate_units
from sksurvjm.numerics import _compile, kernel
from sksurvjm.numerics._fingerprint import fingerprint

# Importing the whole package would take most of each process's time.
PROGRAM = """
import importlib.util, sys, types
import numpy as np
from numba.core import event
for name in ("sksurvjm", "sksurvjm.numerics"):
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [{folder!r}]
from toy.outer import outer
with event.install_recorder("numba:compile") as compiles:
    try:
        print(outer(np.arange(9.0)[:3], int(sys.argv[1])), bool(compiles.buffer))
    except IndexError:
        print("caught")
"""
INNER = """
from sksurvjm.numerics._compile import kernel
FACTOR, UNUSED = {}, {}
@kernel
def inner(x):
    return FACTOR * x
"""
OUTER = """
from sksurvjm.numerics._compile import kernel
from toy.inner import inner
@kernel
def outer(values, i):
    return inner(values[i])
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "toy").mkdir()
    (tmp_path / "toy" / "outer.py").write_text(OUTER)
    clean = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}

    def run(factor, unused=0, index=2, **environment):
        (tmp_path / "toy" / "inner.py").write_text(INNER.format(factor, unused))
        program = PROGRAM.format(folder=os.path.dirname(_compile.__file__))
        command = [sys.executable, "-B", "-W", "error", "-c", program, str(index)]
        done = subprocess.run(command, cwd=tmp_path, env=clean | environment, capture_output=True, text=True)
        assert not done.stderr
        return done.stdout.strip()

    return run


def test_the_cache_follows_what_a_kernel_calls_and_nothing_else(run):
    assert run(2) == "4.0 True"
    assert run(2, unused=1) == "4.0 False"
    assert run(3) == "6.0 True"
    assert run(3, index=5, NUMBA_BOUNDSCHECK="1") == "caught"


@pytest.mark.skipif(sys.platform == "win32", reason="The user's cache is not found through HOME.")
def test_kernels_run_with_nowhere_to_cache_them(run, tmp_path):
    # A file in the place of a directory stops even the superuser.
    (blocked := tmp_path / "toy" / "__pycache__").touch()
    assert run(2, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == "4.0 True"
    assert not list(tmp_path.rglob("*.nbi"))


def test_the_joint_kernel_depends_on_its_own_folder_and_on_no_shape():
    reached = fingerprint(_integrate_units)[1]
    assert {item.__module__.rpartition(".")[0] for item in reached} == {"sksurvjm.joint.kernels"}
    assert {views._get, views.ViewType, lanes._exp} <= reached
    assert shapes._logistic not in reached


def test_the_order_of_an_arguments_fields_counts():
    def reader(*fields):
        pair = NamedTuple("Pair", [(name, float) for name in fields])

        def first(given: pair):
            return given.a

        return fingerprint(first)[0]

    assert reader("a", "b") == reader("a", "b") != reader("b", "a")


@pytest.mark.parametrize("terminal", [True, False])
def test_compiling_is_announced_once_and_only_at_a_terminal(terminal, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    with numba.core.event.install_listener("numba:compile", _compile._Notice()):
        for module in ("elsewhere", "sksurvjm.one", "sksurvjm.two"):
            one = lambda: 1  # noqa: E731
            one.__module__ = module
            with monkeypatch.context() as patch:
                patch.setattr(_compile._NOTICE, "given", True)
                numba.njit(one)()
            assert screen.getvalue().count("\n") == (terminal and module != "elsewhere")


def test_a_read_only_array_needs_no_second_compilation():
    @kernel
    def first(values):
        return values[0]

    values = np.ones(2)
    first(values)
    values.flags.writeable = False
    with numba.core.event.install_recorder("numba:compile") as compiles:
        assert first(values) == 1
    assert not compiles.buffer


def test_the_compile_command_reaches_every_kernel_and_leaves_nothing_to_compile():
    program = """
import runpy, sys
from numba.core import event
import sksurvjm as sj
sys.argv[1:] = ["compile"]
runpy.run_module("sksurvjm", run_name="__main__")
names = {"id": "id", "visit_time": "year", "event_time": "years", "event": "status"}
X, y = sj.make_cohort(
    sj.datasets.load_pbc().query("id < 120"), **names, event_codes={0: 0, 1: 2, 2: 1}, varying=["ascites"]
)
with event.install_recorder("numba:compile") as compiles:
    model = sj.JointModelPredictor([sj.Marker("ascites", family="bernoulli", random="1")]).fit(X, y)
    sj.predict_risk_interval(model, X[:1], 2, landmark=1)
    model.residuals(X, y)
print(len(compiles.buffer))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["Every kernel is compiled and cached.", "0"], done.stderr
