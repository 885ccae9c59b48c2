# Each target does its own set-up. PyPI's torch for Linux is a CUDA build of several GB; to choose
# another, pass pip's arguments: make train TORCH="torch --index-url https://..."
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch
BIN := $(VENV)/bin

# detectron2 isn't on PyPI, so it gets a conda-forge environment of its own.
CONDA ?= $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))))
D2 ?= .venv-detectron2
conda-create = $(or $(CONDA),$(error this needs micromamba, mamba or conda on the PATH)) \
	create --quiet --yes --override-channels --channel conda-forge --prefix
TEST_TOOLS := hypothesis pytest pytest-timeout pytest-xdist
FAULT_TESTS := tests/core/test_every_fault.py tests/core/test_histories.py tests/record/test_kills.py

.PHONY: train test test-faults lint train-detectron2 test-detectron2 test-package test-lowest benchmark

train: $(VENV)/.installed
	$(BIN)/python tools/train_net.py --config-file configs/digits.yaml $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 2 --ignore tests/integrations/detectron2 $(FAULT_TESTS:%=--ignore %) $(ARGS)

test-faults: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 2 $(FAULT_TESTS) $(ARGS)

train-detectron2: $(D2)/.installed
	$(D2)/bin/python tools/train_net.py --config-file configs/mask_rcnn_shapes.yaml $(ARGS)

test-detectron2: $(D2)/.installed
	$(D2)/bin/python -m pytest -n 2 tests/integrations/detectron2 $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

test-package:
	tools/check_package.sh

# Python 3.10, and the lowest version of each direct dependency. torch's CPU build is conda-forge's.
test-lowest:
	$(conda-create) $(abspath .venv-lowest) python=3.10 'pytorch=2.4.0=cpu*' pip
	.venv-lowest/bin/python -m pip install --quiet --editable . $(TEST_TOOLS) \
		$$(sed -n '/^dependencies/,/^]/s/ *"\(.*\)>=\(.*\)",/\1==\2/p' pyproject.toml | grep -v ^torch)
	.venv-lowest/bin/python -m pytest -n 2 --ignore tests/integrations --ignore tests/test_docs.py \
		--ignore tests/backends/test_mlflow.py -k 'not (mlflow or lightning or transformers or whatever_the_order)' $(ARGS)

benchmark: $(D2)/.installed
	$(D2)/bin/python -m pip install --quiet mmengine
	$(D2)/bin/python tools/benchmark.py $(ARGS)

# A torch wheel that pip can find on this machine (its find-links) is used before any download.
$(VENV)/.torch:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-index --no-deps $(TORCH) 2>/dev/null || $(BIN)/pip install $(TORCH)
	touch $@

$(VENV)/.installed: $(VENV)/.torch pyproject.toml
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

$(D2)/bin/python:
	$(conda-create) $(abspath $(D2)) python=3.12 'detectron2=*=cpu*' pip

$(D2)/.installed: $(D2)/bin/python pyproject.toml
	$(D2)/bin/python -m pip install --quiet --editable . opencv-python-headless $(TEST_TOOLS)
	touch $@
