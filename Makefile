PYTHON ?= python3
JOBS ?= 2
BIN := .venv/bin
CORE := .venv/.core
INSTALLED := .venv/.installed
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: install browser minio node demo docs test test-backends lint

install: $(INSTALLED) browser minio

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(CORE): setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(INSTALLED): setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $(CORE) $@

demo: $(CORE)
	$(BIN)/python examples/demo.py

# Always from scratch, since Sphinx does not repeat the warnings of a page that has not changed.
docs: $(INSTALLED)
	$(BIN)/sphinx-build -W --keep-going --fresh-env --quiet docs build/docs
	@echo "The manual is at build/docs/index.html"

# The report's tests open it in a browser.
browser:
	@command -v chromium >/dev/null || command -v chromium-browser >/dev/null \
	  || command -v google-chrome >/dev/null \
	  || { $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq --no-install-recommends chromium; } \
	  || echo "Chromium could not be installed, so the tests of the report will fail."

# The tests of buckets start a real MinIO.
minio: | $(BIN)/python
	@test -x .venv/minio/bin/minio || command -v minio >/dev/null \
	  || { command -v micromamba >/dev/null \
	       && micromamba create --yes --quiet --prefix "$(CURDIR)/.venv/minio" --channel conda-forge minio-server; } \
	  || echo "MinIO could not be installed, so the tests of buckets will fail. Put micromamba or minio on PATH."

test: $(INSTALLED) browser minio
	$(BIN)/python -m pytest --numprocesses $(JOBS) --dist loadfile $(ARGS)

# Horovod builds only against an old TensorFlow, and takes about five minutes to.
BACKENDS := .venv-backends
$(BACKENDS)/.installed:
	$(PYTHON) -m venv $(BACKENDS)
	$(BACKENDS)/bin/python -m pip install --quiet 'setuptools<70' wheel 'cmake<4' tensorflow-cpu==2.15.1 \
	  pytest pytest-timeout hypothesis --editable .
	PATH="$(CURDIR)/$(BACKENDS)/bin:$$PATH" HOROVOD_WITH_TENSORFLOW=1 HOROVOD_WITH_GLOO=1 HOROVOD_WITHOUT_PYTORCH=1 \
	  HOROVOD_WITHOUT_MXNET=1 HOROVOD_WITHOUT_MPI=1 MAKEFLAGS=-j2 \
	  $(BACKENDS)/bin/python -m pip install --quiet --no-build-isolation horovod==0.28.1
	touch $@

test-backends: $(BACKENDS)/.installed
	$(BACKENDS)/bin/python -m pytest tests/backends/test_backends.py $(ARGS)

# Biome checks the page's scripts and style.
node:
	@command -v npx >/dev/null || { $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq --no-install-recommends npm; }

lint: $(INSTALLED) node
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npx --yes @biomejs/biome@2.6.12 ci --error-on-warnings
