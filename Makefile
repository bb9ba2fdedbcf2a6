PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)
BIN := $(VENV)/bin
# Python compiles the few modules that get imported, unless it is told not to keep the result.
COMPILE := $(if $(PYTHONDONTWRITEBYTECODE),--compile,--no-compile)
# The lock is a constraints file, so each platform installs only the packages it needs.
INSTALL := $(BIN)/python -m pip install --quiet $(COMPILE) --constraint requirements.lock

.PHONY: repro setup

repro: setup
	$(BIN)/dvc repro

setup: $(VENV)/.installed

-include development.mk

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"error: samebits needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

# A release that was installed here to upgrade the project would hide the project's own copy.
$(VENV)/.installed $(VENV)/.installed-dev: pyproject.toml $(wildcard requirements.lock samebits.lock) | $(BIN)/python
	@$(BIN)/python -m pip uninstall -qq --yes samebits samebits-skinny
	@echo "Installing into $(VENV). With PyTorch, the first time takes a few minutes."
	$(INSTALL) --editable '.$(EXTRAS)'
	@touch $(VENV)/.installed $@
