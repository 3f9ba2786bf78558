# Each target installs what it needs into $(VENV), with $(PYTHON) (3.11 or newer).
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Compiling every installed module takes longer than the install; Python compiles those in use, once.
INSTALL := -m pip install --quiet --disable-pip-version-check --no-compile
unexport PYTHONDONTWRITEBYTECODE

# The tests run one process a core, which more BLAS threads would only slow.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
PYTEST := -m pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo compile test check-bounds check-bounds-quick lint docs figures check-wheel check-shipping test-oldest test-newest install-dev clean

demo: $(VENV)/has-package
	$(BIN)/python examples/pbc_demo.py

compile: $(VENV)/has-package
	$(BIN)/python -m sksurvjm compile

test: $(VENV)/has-test
	$(ONE_THREAD) $(BIN)/python $(PYTEST)

# Kernels that check every index are compiled, and cached, apart from the others.
check-bounds: $(VENV)/has-test
	NUMBA_BOUNDSCHECK=1 $(ONE_THREAD) $(BIN)/python $(PYTEST) $(addprefix tests/,numerics joint frailty hazard metrics preprocessing)

check-bounds-quick: $(VENV)/has-test
	NUMBA_BOUNDSCHECK=1 $(ONE_THREAD) $(BIN)/python -m pytest -k "not sampling" \
		$(addprefix tests/joint/test_,matrices.py interval_term.py likelihood.py)

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install-dev
	$(BIN)/sphinx-build --quiet --fail-on-warning docs docs/_build

figures: $(VENV)/has-test
	$(ONE_THREAD) $(BIN)/python $(PYTEST) tests/test_docs.py --basetemp $(VENV)/figures
	for image in docs/images/*.png; do find $(VENV)/figures -name "$${image##*/}" -exec cp {} "$$image" \; ; done

# The wheel, built from the sdist, runs the README's example in a new environment outside the checkout.
check-wheel:
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; \
	$(PYTHON) -m venv "$$work/env"; python="$$work/env/bin/python"; \
	"$$python" $(INSTALL) build; \
	"$$python" -m build --quiet --outdir "$$work" .; \
	"$$python" $(INSTALL) "$$work"/*.whl; \
	awk '/^```/ { code = ($$0 == "```python"); next } code' README.md > "$$work/example.py"; \
	cd "$$work"; MPLBACKEND=Agg "$$python" -W error example.py

# Models trained from the wheel under each major version of pandas score new tables under the other.
check-shipping: $(BIN)/uv
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; \
	$(BIN)/uv build --quiet --wheel --out-dir "$$work"; \
	for major in 2 3; do \
		$(BIN)/uv venv --quiet --python $(PYTHON) "$$work/$$major"; \
		$(BIN)/uv pip install --quiet --python "$$work/$$major" "$$work"/*.whl skops "pandas==$$major.*"; \
		$(ONE_THREAD) "$$work/$$major/bin/python" -W error tests/io/two_environments.py train "$$work/$$major"; \
	done; \
	"$$work/3/bin/python" -W error tests/io/two_environments.py score "$$work/2"; \
	"$$work/2/bin/python" -W error tests/io/two_environments.py score "$$work/3"

# The lower bounds of pyproject.toml, which have wheels for Python 3.11. Newer pyparsing makes old
# matplotlib warn, and the tests take a warning for an error.
test-oldest: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(PYTHON) .venv-oldest
	$(BIN)/uv pip install --quiet --python .venv-oldest --resolution lowest-direct \
		--editable ".[test,lifelines]" "pyparsing==3.2.*"
	$(ONE_THREAD) .venv-oldest/bin/python $(PYTEST)

# Without lifelines, which holds pandas below 3.
test-newest: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(PYTHON) .venv-newest
	$(BIN)/uv pip install --quiet --python .venv-newest --editable ".[test]"
	$(ONE_THREAD) .venv-newest/bin/python $(PYTEST)

install-dev: $(VENV)/has-dev

clean:
	rm -rf $(VENV) .venv-oldest .venv-newest output docs/_build docs/generated

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(BIN)/uv: | $(BIN)/python
	$(BIN)/python $(INSTALL) uv

$(VENV)/has-package: pyproject.toml | $(BIN)/python
	$(BIN)/python $(INSTALL) --editable .
	touch $@

$(VENV)/has-test: pyproject.toml | $(BIN)/python
	$(BIN)/python $(INSTALL) --editable ".[test,lifelines]"
	touch $@ $(VENV)/has-package

$(VENV)/has-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python $(INSTALL) --editable ".[test,lifelines,lint,docs]"
	touch $@ $(VENV)/has-package $(VENV)/has-test
