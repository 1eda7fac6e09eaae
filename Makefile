PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PEERS := .venv-peers/.installed

.PHONY: demo test test-slow test-peers test-browser test-lowest lint bench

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

# The lowest version that pyproject.toml allows of every dependency and extra, in an environment of its own.
test-lowest:
	$(PYTHON) -m venv --clear .venv-lowest
	$(PYTHON) corpus_assets_tests/lowest_versions.py > .venv-lowest/lowest.txt
	.venv-lowest/bin/pip install --quiet --constraint .venv-lowest/lowest.txt '.[torch,dask,s3,gcs,filters,fasttext,mistral]'
	cp -r data/*.py data/recipe.yaml .venv-lowest/
	cd .venv-lowest && bin/python make_samples.py && bin/corpus-assets build recipe.yaml && bin/corpus-assets verify recipe.yaml

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED) $(PEERS)
	$(BIN)/python -m benchmarks $(ARGS)

$(INSTALLED): pyproject.toml constraints.txt
	@echo 'Installing corpus-assets and its dependencies into .venv, which takes a few minutes the first time.'
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	@touch $@

$(PEERS): pyproject.toml
	test -x .venv-peers/bin/pip || $(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet 'pip>=25.1' $$(grep '^torch==' constraints.txt)
	.venv-peers/bin/pip install --quiet --group peers
	touch $@
