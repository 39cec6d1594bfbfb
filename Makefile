PYTHON ?= $(if $(filter Windows_NT,$(OS)),python,python3)
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
READY := .venv/installed
# Servers will not run as root, and the user that runs them instead may be unable to read root's checkout.
SERVERS ?= $(if $(filter root,$(shell whoami)),/tmp/fabsleuth-servers,.servers)

.PHONY: compare demo test test-browser test-servers test-postgresql test-trino test-all benchmark lint docs lock

demo: $(READY)
	$(BIN)/fabsleuth demo

test: $(READY)
	$(BIN)/python -m pytest -q -n 2 --dist loadfile

test-all: test test-browser test-servers test-postgresql

# Needs Chromium on PATH.
test-browser: $(READY)
	$(BIN)/python -m pytest -q -m browser tests/web

# Needs micromamba, on Linux or macOS.
test-servers: $(READY) $(SERVERS)/opensearch/bin/opensearch $(SERVERS)/postgresql/bin/postgres $(SERVERS)/mlflow/bin/mlflow \
		$(SERVERS)/trino/bin/trino-server
	TRINO_PREFIX=$(SERVERS)/trino MLFLOW_PREFIX=$(SERVERS)/mlflow OPENSEARCH_PREFIX=$(SERVERS)/opensearch POSTGRES_PREFIX=$(SERVERS)/postgresql $(BIN)/python -m pytest -q -m server

# The ordinary tests, with their state in PostgreSQL. ON_POSTGRESQL=tests runs them all.
ON_POSTGRESQL ?= tests/knowledge tests/web tests/agent/teaching tests/agent/test_executor.py tests/imaging/test_line.py
test-postgresql: $(READY) $(SERVERS)/postgresql/bin/postgres
	POSTGRES_TESTS=1 POSTGRES_PREFIX=$(SERVERS)/postgresql $(BIN)/python -m pytest -q -n 2 --dist loadfile $(ON_POSTGRESQL)

# A longer run: the analyses' own tests, with Trino as their engine.
ON_TRINO ?= $(addprefix tests/testdata/,test_selection.py test_retests.py tools outliers tabular/test_analyses.py \
	commonality excursion) $(wildcard tests/diagnosis/*trac*)
test-trino: $(READY) $(SERVERS)/trino/bin/trino-server
	TRINO_PREFIX=$(SERVERS)/trino $(BIN)/python -m pytest -q -p tests.on_trino $(ON_TRINO)

$(SERVERS)/trino/bin/trino-server:
	micromamba create -q -y -p $(abspath $(SERVERS))/trino --override-channels -c conda-forge trino-server=434

$(SERVERS)/postgresql/bin/postgres:
	micromamba create -q -y -p $(abspath $(SERVERS))/postgresql --override-channels -c conda-forge postgresql=18

# The receiver of OTLP.
$(SERVERS)/mlflow/bin/mlflow:
	$(PYTHON) -m venv $(SERVERS)/mlflow
	$(SERVERS)/mlflow/bin/python -m pip install -q --no-compile mlflow==3.18.0

$(SERVERS)/opensearch/bin/opensearch:
	micromamba create -q -y -p $(abspath $(SERVERS))/opensearch --override-channels -c conda-forge opensearch=3.5

# The built-in benchmark with no model. Raise the floor when the answers get better.
benchmark: $(READY)
	$(BIN)/fabsleuth eval --model none --workspace .venv/benchmark --at-least 89 --wrong-at-most 8

# The planners against LangChain agents, on the model that FABSLEUTH_MODEL names.
compare: $(READY)
	$(BIN)/python -m pip install -q -c requirements.lock langchain-classic==1.1.0 langchain-openai==1.8.11
	$(BIN)/python benchmarks/comparison.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/python -m fabsleuth.cli.reference > docs/reference.md

# Needs uv. Versions that are already pinned stay as they are.
lock:
	uv pip compile -q --universal --python-version 3.11 --all-extras --no-header --no-annotate pyproject.toml -o requirements.lock

$(READY): requirements.lock pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -r requirements.lock
	$(BIN)/python -m pip install -q --no-deps -e .
	$(BIN)/python -c "open('$@', 'w').close()"
