"""Run the code of every page and every example, and check the output that the pages show."""

import re
import runpy
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot

import sksurvjm as sj

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
EXAMPLES = [path.relative_to(ROOT).as_posix() for path in sorted(ROOT.glob("examples/*.py"))]

# Output is a text block straight after the code, or after a paragraph that gives an example's command.
OUTPUT = r"\n```text\n(?P<shown>(?s:.*?))^```$"
CODE = re.compile(rf"^```python\n(?P<code>(?s:.*?))^```\n(?:{OUTPUT})?", re.MULTILINE)
COMMAND = re.compile(rf"`python (?P<script>examples/\w+\.py)`.*\n(?:.+\n)*{OUTPUT}", re.MULTILINE)
DECIMAL = re.compile(r"-?\d+\.(\d+)")


def same_line(shown, printed):
    """Compare text exactly but for spaces, and decimals within 1% or 2 in the last digit shown."""
    if DECIMAL.sub("#", shown).split() != DECIMAL.sub("#", printed).split():
        return False
    return all(
        float(b[0]) == pytest.approx(float(a[0]), rel=0.01, abs=2.01 * 10 ** -len(a[1]))
        for a, b in zip(DECIMAL.finditer(shown), DECIMAL.finditer(printed), strict=True)
    )


def missing_lines(shown, printed):
    """Return the lines shown that were not printed in that order; a page may leave lines out."""
    rest = iter(printed.splitlines())
    lines = [line for line in shown.splitlines() if line.strip(" .")]
    return [line for line in lines if not any(same_line(line, other) for other in rest)]


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    yield
    pyplot.close("all")


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if CODE.search(text)])
def test_page(page, capsys):
    text, namespace = PAGES[page], {"__name__": "__main__"}
    for block in CODE.finditer(text):
        # Padded so that a traceback gives the line in the page.
        padding = "\n" * text.count("\n", 0, block.start("code"))
        exec(compile(padding + block["code"], ROOT / page, "exec"), namespace)
        printed = capsys.readouterr().out
        assert not missing_lines(block["shown"] or "", printed), printed


@pytest.mark.parametrize("script", EXAMPLES)
def test_example(script, capsys):
    runpy.run_path(str(ROOT / script), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed
    for block in COMMAND.finditer("\n".join(PAGES.values())):
        if block["script"] == script:
            assert not missing_lines(block["shown"], printed), printed


def test_stale_output_is_noticed():
    printed = "joint  0.894 (0.846 to 0.929)\nforest  0.849\n"
    assert not missing_lines("joint 0.893 (0.846 to 0.929)\n...", printed)
    assert missing_lines("joint 0.874 (0.846 to 0.929)", printed)
    assert missing_lines("forest 0.849\njoint 0.894 (0.846 to 0.929)", printed)
    assert "examples/pbc_comparison.py" in [
        b["script"] for b in COMMAND.finditer(PAGES["docs/comparison.md"])
    ]


def test_every_public_name_is_in_the_reference():
    listed = set(re.findall(r"^   ([\w.]+)$", PAGES["docs/api.md"], re.MULTILINE))
    public = {*sj.__all__, *(f"datasets.{name}" for name in sj.datasets.__all__)} - {"datasets"}
    for module in ("curves", "metrics", "model_selection", "joint", "frailty", "plotting"):
        public |= {f"{module}.{name}" for name in getattr(sj, module).__all__ if name not in sj.__all__}
    assert public <= listed
