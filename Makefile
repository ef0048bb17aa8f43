PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: report test test-spark lint bench

report: $(VENV)/.base
	$(BIN)/polareval report sample_data/visits.csv --label frequent \
		--score logistic --score boosting --score naive_bayes \
		--fold fold --segment health --segment plan \
		--title "Who will see a doctor often?" -o out/report.html -o out/report.pdf

test: $(VENV)/.test
	$(BIN)/pytest -n auto

test-spark: $(VENV)/.test $(VENV)/.spark
	$(BIN)/pytest -m spark

# mypy reads the types of the optional libraries too.
lint: $(VENV)/.test $(VENV)/.spark $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.race $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
