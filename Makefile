VENV := .venv
BIN := $(VENV)/bin
UV := $(shell command -v uv || echo .tools/bin/uv)
PACKAGES := schemas streams connectors ops
# The folders install as doubtline.*, which an editable install can do only by linking each file.
INSTALL := $(UV) pip install --quiet --constraint constraints.txt --editable '.[worker]' --config-settings-package doubtline:editable_mode=strict
# The folder that holds the public labelled sets, for bench, weights and accuracy.
DATA ?= data

.PHONY: demo test lint install bench weights accuracy constraints

demo: install
	$(BIN)/doubtline replay ops/data/demo.jsonl

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: $(VENV)/installed

.tools/bin/uv:
	python3 -m venv .tools
	.tools/bin/pip install --quiet uv

$(BIN)/python: | $(UV)
	$(UV) venv --quiet --python '>=3.11' $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt $(shell find $(PACKAGES) -type d ! -name __pycache__) | $(BIN)/python $(UV)
	$(INSTALL) --python $(VENV) --group dev --reinstall-package doubtline
	touch $@

# torch is several gigabytes, so it gets an environment of its own.
bench: install
	$(UV) venv --quiet --allow-existing --python $(BIN)/python .venv-bench
	$(UV) pip install --quiet --python .venv-bench --constraint constraints.txt --group bench --reinstall-package doubtline .
	.venv-bench/bin/doubtline bench nli $(DATA)/ragtruth.jsonl
	$(BIN)/doubtline bench memory $(DATA)/ragtruth.jsonl --rows 1000 --fast
	$(BIN)/doubtline bench memory $(DATA)/ragtruth.jsonl --rows 15
	$(BIN)/doubtline bench turns --fast

weights: install
	$(BIN)/doubtline fit $(DATA)/ragtruth.jsonl $(DATA)/begin.jsonl ops/data/training.jsonl --out streams/weights.toml

accuracy: install
	for set in ragtruth begin decode wikibio ordinary; do \
		echo "$$set"; $(BIN)/doubtline eval --held-out --misses 0 $(FLAGS) $(DATA)/$$set.jsonl || exit; \
	done

constraints: | $(UV)
	$(UV) pip compile --quiet --upgrade --universal --python-version 3.11 --no-header --no-annotate --group dev \
		--extra worker --output-file constraints.txt pyproject.toml
