PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PEERS := .venv-peers/.installed

.PHONY: demo test test-slow test-peers test-browser lint bench

demo: $(INSTALLED)
	$(BIN)/python data/make_samples.py
	$(BIN)/corpus-assets build data/recipe.yaml

test: demo
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-slow: $(INSTALLED)
	$(BIN)/pytest -m slow

test-peers: $(INSTALLED) $(PEERS)
	$(BIN)/pytest -m peers

test-browser: demo
	$(BIN)/pytest -m browser

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED) $(PEERS)
	$(BIN)/python -m benchmarks $(ARGS)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

$(PEERS): pyproject.toml
	test -x .venv-peers/bin/pip || $(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet 'pip>=25.1' $$(grep '^torch==' constraints.txt)
	.venv-peers/bin/pip install --quiet --group peers
	touch $@
