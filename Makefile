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
SLOW := browser or faults or services
PYTEST := -m pytest -n 3 --dist worksteal

# The linter and the type checker of the page's JavaScript, and Firefox.
PAGE_TOOLS ?= .venv-page

# Microsoft's stand-in for Azure's store. It needs npm.
AZURITE := .venv-azurite/node_modules/.bin

# Python 3.10 with the lowest release of each dependency, the extras' too.
LOWEST ?= .venv-lowest
FLOORS = $(sort $(shell sed -n 's/^    "\(.*\)>=\(.*\)",/\1==\2/p' pyproject.toml))
# What those releases need, and don't ask for.
OF_THEIR_TIME := 'setuptools<80' 'sqlalchemy<2.1' 'opencv-python-headless<4.11'

.PHONY: train test test-commands test-trainers test-faults test-services test-slow test-page \
	lint lint-page train-detectron2 test-detectron2 test-package test-lowest test-lowest-libraries benchmark docs

train: $(VENV)/.installed
	$(BIN)/python tools/train_net.py --config-file configs/digits.yaml $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/python $(PYTEST) -m 'not ($(SLOW) or trainers or commands)' $(ARGS)

test-commands: $(VENV)/.installed-dev
	$(BIN)/python $(PYTEST) -m 'commands and not trainers' $(ARGS)

test-trainers: $(VENV)/.installed-dev
	$(BIN)/python $(PYTEST) -m trainers $(ARGS)

test-faults: $(VENV)/.installed-dev
	$(BIN)/python $(PYTEST) -m faults $(ARGS)

test-services: $(VENV)/.installed-dev $(AZURITE)/azurite-blob
	PATH="$(abspath $(AZURITE)):$$PATH" $(BIN)/python $(PYTEST) -m services $(ARGS)

# Those four together, which saves three starts.
test-slow: $(VENV)/.installed-dev $(AZURITE)/azurite-blob
	PATH="$(abspath $(AZURITE)):$$PATH" $(BIN)/python $(PYTEST) -m 'commands or trainers or faults or services' $(ARGS)

# It needs chromium on the PATH.
test-page: $(VENV)/.installed-dev $(PAGE_TOOLS)/bin/tsc
	PATH="$(abspath $(PAGE_TOOLS))/bin:$$PATH" $(BIN)/python $(PYTEST) -m browser $(ARGS)

train-detectron2: $(D2)/.installed
	$(D2)/bin/python tools/train_net.py --config-file configs/shapes_errors.yaml $(ARGS)
	@echo 'The page shows where the model goes wrong, under Media.'
	@$(if $(ARGS),:,[ ! -t 1 ] || $(D2)/bin/writers view output/shapes)

test-detectron2: $(D2)/.installed
	$(D2)/bin/python $(PYTEST) tests/detectron2 $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

docs: $(VENV)/.installed-dev
	$(BIN)/python tools/api_reference.py

lint-page: $(PAGE_TOOLS)/bin/tsc
	$(PAGE_TOOLS)/bin/biome ci
	CONDA_PREFIX=$(abspath $(PAGE_TOOLS)) PATH="$(abspath $(PAGE_TOOLS))/bin:$$PATH" tsc

test-package:
	tools/check_package.sh

test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/python $(PYTEST) -m 'not ($(SLOW))' --ignore tests/test_docs.py --ignore tests/launch/test_scripts.py $(ARGS)
	$(LOWEST)/bin/python -m pytest -n 3 tests/services/test_*_server.py $(ARGS)

test-lowest-libraries: $(LOWEST)/.installed
	$(LOWEST)/bin/python $(PYTEST) -m 'libraries and not trainers' $(ARGS)

benchmark: $(D2)/.installed
	$(D2)/bin/python -m pip install --quiet mmengine playwright 'moto[server]' s3fs
	$(D2)/bin/python -m compileall -q writers  # as pip does when it installs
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

$(PAGE_TOOLS)/bin/tsc:
	$(conda-create) $(abspath $(PAGE_TOOLS)) biome=2.4 typescript=5.9 firefox geckodriver

$(AZURITE)/azurite-blob:
	npm install --prefix .venv-azurite --no-audit --no-fund --ignore-scripts --loglevel error azurite@3

$(D2)/bin/python:
	$(conda-create) $(abspath $(D2)) python=3.12 'detectron2=*=cpu*' pip

$(D2)/.installed: $(D2)/bin/python pyproject.toml
	$(D2)/bin/python -m pip install --quiet --editable . opencv-python-headless $(TEST_TOOLS)
	touch $@

# torch's CPU build is conda-forge's. The last line fails if installing this project replaced anything.
$(LOWEST)/bin/python:
	$(conda-create) $(abspath $(LOWEST)) python=3.10 pip \
		'py$(filter torch==%,$(FLOORS))=cpu*' '$(filter numpy==%,$(FLOORS))'

$(LOWEST)/.installed: $(LOWEST)/bin/python pyproject.toml
	$(LOWEST)/bin/python -m pip install --quiet $(FLOORS) $(TEST_TOOLS) hydra-core ipykernel mmengine-lite optuna playwright selenium $(OF_THEIR_TIME)
	$(LOWEST)/bin/python -m pip list --format freeze --exclude-editable > $(LOWEST)/before.txt
	$(LOWEST)/bin/python -m pip install --quiet --editable '.[lightning,mlflow,transformers]'
	$(LOWEST)/bin/python -m pip list --format freeze --exclude-editable | diff $(LOWEST)/before.txt -
	touch $@
