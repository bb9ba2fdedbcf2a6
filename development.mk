# The targets for work on samebits itself. A project made by `samebits init` has only the Makefile's.
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: test test-all lint setup-dev

test: setup-dev
	$(PYTEST) -m 'not extended' $(ARGS)

test-all: test
	$(PYTEST) -m extended $(ARGS)

lint: setup-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

setup-dev: $(VENV)/.installed-dev
$(VENV)/.installed-dev: EXTRAS := [dev]
