# Each target does its own set-up. PyPI's torch for Linux is a CUDA build of several GB; to choose
# another, pass pip's arguments: make train TORCH="torch --index-url https://..."
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch
BIN := $(VENV)/bin

# detectron2 isn't on PyPI, so it gets a conda-forge environment of its own.
CONDA ?= $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))))
D2 ?= .venv-detectron2

.PHONY: train test lint train-detectron2 test-detectron2 benchmark

train: $(VENV)/.installed
	$(BIN)/python tools/train_net.py --config-file configs/digits.yaml $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 2 --ignore tests/integrations/detectron2 $(ARGS)

train-detectron2: $(D2)/.installed
	$(D2)/bin/python tools/train_net.py --config-file configs/mask_rcnn_shapes.yaml $(ARGS)

test-detectron2: $(D2)/.installed
	$(D2)/bin/python -m pytest -n 2 tests/integrations/detectron2 $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(D2)/.installed
	$(D2)/bin/python -m pip install --quiet mmengine
	$(D2)/bin/python tools/benchmark.py $(ARGS)

# A torch wheel that pip can find on this machine (its find-links) is used before any download.
$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-index --no-deps $(TORCH) 2>/dev/null || $(BIN)/pip install $(TORCH)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

$(D2)/bin/python:
	$(if $(CONDA),,$(error detectron2 needs micromamba, mamba or conda on the PATH))
	$(CONDA) create --quiet --yes --prefix $(abspath $(D2)) --override-channels --channel conda-forge \
		python=3.12 'detectron2=*=cpu*' pip

$(D2)/.installed: $(D2)/bin/python pyproject.toml
	$(D2)/bin/python -m pip install --quiet --editable . opencv-python-headless \
		hypothesis pytest pytest-timeout pytest-xdist
	touch $@
