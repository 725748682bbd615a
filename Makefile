PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python
export TEST_WORKERS ?= 2
PYTEST := $(BIN)/pytest --numprocesses $(TEST_WORKERS) --dist worksteal
TEST_EXTRAS := $(addprefix --extra ,s3 odps iceberg delta sql excel text image audio crawl fasttext models array-record)
OLDEST_PYTHON ?= python3.11
NEWEST_PYTHON ?= python3.14
SUBPACKAGES := engine io_connectors transforms pipelines loaders serving cli configs
KERNELS := $(shell find $(SUBPACKAGES) -name '*.pyx' -o -name '*.pxd' -o -name '*.pxi' -o -name '*.[ch]')

# Compiling modules as they are first imported is far quicker than compiling all at install.
unexport PYTHONDONTWRITEBYTECODE
# Otherwise pyright asks the package index for its latest version.
export PYRIGHT_PYTHON_IGNORE_WARNINGS := 1

-include tests/fuzz/fuzz.mk
.DEFAULT_GOAL := demo

.PHONY: demo cluster-demo install dev servers kernels lint soak bench docs lock
.PHONY: test test-all test-beside-trl test-clusters test-versions test-oldest test-newest test-manual wheel-test

demo: install
	$(BIN)/recordmill run csv_to_tfrecord --set input=examples/trips.csv --set output=out/demo --overwrite
	$(BIN)/recordmill inspect out/demo

cluster-demo: install
	$(INSTALL) --constraint requirements/lock.txt 'dask[distributed]'
	bash examples/cluster_demo.sh $(BIN)

install: .venv/installed
dev: .venv/installed .venv/testing .venv/developing .venv/judging

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/installed: pyproject.toml setup.py recordmill/version.py $(KERNELS) | $(BIN)/uv
	$(INSTALL) --constraint requirements/lock.txt --reinstall-package recordmill --editable .
	touch $@

.venv/testing: pyproject.toml requirements/lock.txt | $(BIN)/uv
	$(INSTALL) --constraint requirements/lock.txt --requirement pyproject.toml $(TEST_EXTRAS) --group test
	touch $@

# PyTorch goes through pip, whose settings can point it at a CPU build.
.venv/developing: requirements/lock.txt requirements/torchrec.txt | $(BIN)/uv
	$(INSTALL) --requirement requirements/lock.txt
	$(BIN)/pip install --quiet --no-compile --constraint requirements/lock.txt torch==2.13.0
	$(INSTALL) --no-deps --requirement requirements/torchrec.txt
	touch $@

# Megatron's reader is one file, and needs none of that package's dependencies.
.venv/judging: requirements/judges.txt | $(BIN)/uv
	$(INSTALL) --no-deps --target .venv/judges --requirement requirements/judges.txt megatron-core==0.16.1 torchdata==0.11.0
	touch $@

# Rebuilds only the Cython files that changed.
kernels:
	flock .venv $(BIN)/python setup.py --quiet build_ext --inplace

test: .venv/installed .venv/testing
	$(PYTEST) --suite quick

servers: dev
	.ci/system-packages chromium postgresql java maven
	$(BIN)/python -m tests.pipelines.beam.clusters.fetch flink dataflow

test-all: test servers test-beside-trl
	$(PYTEST) --suite rest
	$(BIN)/pytest 'tests/pipelines/beam/clusters/test_engines.py::test_the_local_runners_bytes_and_counts_despite_a_killed_worker[flink]'

# The quick tests that tokenize, on the `tokenizers` that TRL needs. `test-oldest` runs them all so.
test-beside-trl: dev
	PYTHONPATH=$(CURDIR)/.venv/judges $(PYTEST) --suite quick tests/transforms/text tests/transforms/chat tests/serving

# Prism is built from source, which needs Go on the PATH.
test-clusters: dev
	.ci/system-packages java maven
	$(BIN)/python -m tests.pipelines.beam.clusters.fetch flink spark prism dataflow
	$(BIN)/pytest -m cluster tests/pipelines/beam/clusters

test-versions: test-oldest test-newest

test-oldest: $(BIN)/uv
	.ci/test-versions $(BIN)/uv .venv-oldest $(OLDEST_PYTHON) lowest-direct $(TEST_EXTRAS)

test-newest: $(BIN)/uv
	.ci/test-versions $(BIN)/uv .venv-newest $(NEWEST_PYTHON) highest $(TEST_EXTRAS)

test-manual: $(BIN)/uv
	.ci/test-manual $(BIN)/uv $(PAGES)

# The main job from a built wheel, with no extras, outside the checkout.
wheel-test: $(BIN)/uv
	bash .ci/wheel-test $(BIN)/uv

soak: dev
	$(BIN)/python -m tests.support.soak

# The peers pin their own TensorFlow, so they get an environment of their own.
.venv-peers/installed: requirements/peers.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-peers
	$(BIN)/uv pip install --quiet --python .venv-peers --requirement requirements/peers.txt
	touch $@

# So does MosaicML's loader with NumPy. It shares our PyTorch.
.venv/streaming/installed: requirements/streaming.txt | $(BIN)/uv
	$(INSTALL) --no-deps --target .venv/streaming --requirement requirements/streaming.txt
	touch $@

# Daft needs an older pyarrow.
.venv/daft/installed: requirements/daft.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/daft
	$(BIN)/uv pip install --quiet --python .venv/daft --requirement requirements/daft.txt
	touch $@

bench: dev .venv-peers/installed .venv/streaming/installed .venv/daft/installed
	$(BIN)/python -m benchmarks.run $(CASES)

docs: .venv/installed .venv/testing
	$(BIN)/python -m recordmill.cli.reference docs
	$(BIN)/mkdocs build --strict

lint: dev
	.ci/system-packages node
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pyright --pythonpath $(BIN)/python
	$(BIN)/python .ci/resolve_names.py
	$(BIN)/lint-imports --no-cache

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --no-header --no-annotate pyproject.toml --group dev \
		--extra dask $(TEST_EXTRAS) --output-file requirements/lock.txt
	grep -Ev '^(tokenizers|xxhash|regex)==' requirements/lock.txt > .venv/shared.txt
	echo torch > .venv/apart.txt
	$(BIN)/uv pip compile --quiet --no-header --no-annotate --group judges --constraint .venv/shared.txt \
		--excludes .venv/apart.txt | grep -vxFf requirements/lock.txt > requirements/judges.txt
	printf 'mosaicml-streaming\ntorchvision==0.28.*\n' | $(BIN)/uv pip compile --quiet --no-header --no-annotate - \
		--excludes .venv/apart.txt --output-file requirements/streaming.txt
	(echo daft; grep -E '^(onnxruntime|tokenizers)==' requirements/lock.txt) | $(BIN)/uv pip compile \
		--quiet --no-header --no-annotate - --output-file requirements/daft.txt
	echo tfx-bsl | $(BIN)/uv pip compile --quiet --no-header --no-annotate - --output-file requirements/peers.txt
