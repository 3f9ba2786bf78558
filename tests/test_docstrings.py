"""Run the examples in the docstrings."""

import doctest
import importlib
import pkgutil

import matplotlib
import pytest
from matplotlib import pyplot

import sksurvjm as sj

MODULES = [
    importlib.import_module(found.name) for found in pkgutil.walk_packages(sj.__path__, prefix="sksurvjm.")
]
EXAMPLES = {
    test.name: test for module in MODULES for test in doctest.DocTestFinder().find(module) if test.examples
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    # Each example makes its own imports, so that a reader can paste it.
    EXAMPLES[name].globs = {"__name__": "__main__"}
    runner, report = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE), []
    failed = runner.run(EXAMPLES[name], out=report.append).failed
    pyplot.close("all")
    assert not failed, "".join(report)


def test_every_public_name_has_an_example():
    folders = sj, sj.datasets, sj.frailty, sj.joint, sj.metrics, sj.model_selection, sj.plotting
    public = {
        name: getattr(folder, name) for folder in folders for name in folder.__all__ if name != "datasets"
    }
    assert [name for name, item in public.items() if ">>>" not in item.__doc__] == []
