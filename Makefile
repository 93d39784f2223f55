PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint bench

run: .venv/requirements.done
	$(BIN)/streamlit run app.py $(ARGS)

test: .venv/requirements-dev.done
	$(BIN)/pytest $(ARGS)

lint: .venv/requirements-dev.done
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

bench: .venv/requirements-dev.done
	$(BIN)/python -m benchmarks $(ARGS)

.venv/%.done: %.txt requirements.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -r $<
	touch $@
