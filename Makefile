# Each target sets up .venv by itself. EXTRAS=test,spark also runs the Spark tests.
PYTHON ?= python3
EXTRAS ?= test
BIN = .venv/bin
MINIMUM = .venv/minimum

.PHONY: demo test test-fast test-minimum coverage lint hooks

demo: .venv/with-core
	$(BIN)/rowdist demo

test: .venv/with-$(EXTRAS)
	$(BIN)/python -m pytest

test-fast: .venv/with-$(EXTRAS)
	env -u ROWDIST_TEST_POSTGRESQL -u ROWDIST_TEST_MARIADB $(BIN)/python -m pytest -q -rfE -m 'not slow'

coverage: .venv/with-$(EXTRAS)
	$(BIN)/python -m pytest --cov --cov-report=term --cov-report=html

# The marked tests, with each direct dependency at the lowest version that pyproject.toml allows.
test-minimum: $(MINIMUM)/installed
	$(MINIMUM)/bin/python -m pytest -m minimum_versions $$(grep -rl --include='*.py' mark.minimum_versions tests)

lint: .venv/with-$(EXTRAS) .venv/with-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

hooks: .venv/with-lint
	$(BIN)/pre-commit install

.venv/with-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '$(if $(filter core,$*),.,.[$*])'
	touch $@

$(MINIMUM)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(MINIMUM)
	$(MINIMUM)/bin/pip install --quiet uv pytest polars openpyxl
	$(MINIMUM)/bin/uv pip install --quiet --python $(MINIMUM)/bin/python --resolution lowest-direct \
		--only-binary :all: --editable '.[sklearn,postgresql,mysql]'
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv
