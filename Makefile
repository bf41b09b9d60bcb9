PYTHON ?= python3
ARGS ?=
BIN := .venv/bin
ENV := .venv/.installed
TABLES := table2 table3 table4

.PHONY: demo test lint headline cifar100-asym clothing1m mini-study bench gpu-check $(TABLES)

demo: $(ENV)
	$(BIN)/noisylab demo $(ARGS)

test: $(ENV)
	$(BIN)/pytest -q -n 2 $(ARGS)

lint: $(ENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

headline: $(ENV)
	$(BIN)/python -m train --config configs/dividemix_cutmix_autoaug.yaml $(ARGS)

cifar100-asym: $(ENV)
	$(BIN)/python -m train --config configs/dividemix_cutmix_autoaug.yaml \
		data.name=cifar100 noise.kind=asymmetric noise.rate=0.4 $(ARGS)

clothing1m: $(ENV)
	$(BIN)/python -m train --config configs/dividemix_autoaug.yaml data.name=clothing1m $(ARGS)

$(TABLES) mini-study: $(ENV)
	$(BIN)/noisylab grid configs/studies/$@.yaml $(ARGS)

bench: $(ENV)
	$(BIN)/python -m benchmarks.speed $(ARGS)

# It installs nothing, since a GPU node may be offline: without a finished .venv it uses $(PYTHON).
gpu-check:
	$(if $(wildcard $(ENV)),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu_check $(ARGS)

$(ENV): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.14.1 torchvision==0.29.1 --editable ".[dev]"
	touch $@
