# Each target does its own set-up. PyPI's torch for Linux is a CUDA build of several GB; to choose
# another, pass pip's arguments: make train TORCH="torch --index-url https://..."
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch
BIN := $(VENV)/bin

.PHONY: train test lint

train: $(VENV)/.installed
	$(BIN)/python tools/train_net.py --config-file configs/digits.yaml $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 2 $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# A torch wheel that pip can find on this machine (its find-links) is used before any download.
$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-index --no-deps $(TORCH) 2>/dev/null || $(BIN)/pip install $(TORCH)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
