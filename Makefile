PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST ?= $(VENV)-lowest

.PHONY: report test test-spark test-lowest lint bench

report: $(VENV)/.base
	$(BIN)/polareval report sample_data/visits.csv --label frequent \
		--score logistic --score boosting --score naive_bayes \
		--fold fold --segment health --segment plan \
		--title "Who will see a doctor often?" -o out/report.html -o out/report.pdf

test: $(VENV)/.test
	$(BIN)/pytest -n auto

test-spark: $(VENV)/.test $(VENV)/.spark
	$(BIN)/pytest -m spark

# The same tests, with each library at the lower bound that pyproject.toml gives it.
test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/pytest -n auto
	$(LOWEST)/bin/pytest -m spark

$(LOWEST)/.installed: pyproject.toml
	$(PYTHON) -m venv $(LOWEST)
	sed -nE 's/.*"([a-z0-9-]+)(\[[a-z]+\])?>=([0-9.]+).*/\1==\3/p' pyproject.toml > $(LOWEST)/bounds.txt
	$(LOWEST)/bin/pip install --quiet --constraint $(LOWEST)/bounds.txt --editable ".[test,spark]"
	touch $@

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
