PYTHON ?= python3
# Stands before everything that runs after installing and downloading, such as a network sandbox.
WRAP ?=
BIN := .venv/bin

.PHONY: setup models demo test quick drill lint benchmarks gpu

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@

models: setup
	$(BIN)/python tests/pretrained.py

demo: setup
	$(WRAP) $(BIN)/pickrank demo

# Two processes, each with whole files, since a file's tests share their Ray and their servers.
test: models
	OMP_NUM_THREADS=1 $(WRAP) $(BIN)/pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder

# Starts no Ray, no MLflow and no pretrained model.
quick: setup
	$(BIN)/pytest -q -m 'not ray and not slow and not drill'

# Jobs and failures on a local cluster of three Ray nodes, with MLflow and S3; a server under load.
drill: setup
	$(WRAP) $(BIN)/pytest -m drill -v -rP --show-capture=stdout

# For a machine with a GPU. It needs no Ray, no MLflow, no hub and no data, and installs nothing.
gpu:
	PYTHONPATH=platform $(PYTHON) -c 'from pickrank.system.devices import device_for; device_for(gpu=True)'
	PYTHONPATH=platform $(PYTHON) -m pytest -q tests/end_to_end/test_on_cuda.py
	for name in training tuning; do \
	  PYTHONPATH=platform $(PYTHON) benchmarks/$$name.py --device cuda || exit; done
	PYTHONPATH=platform $(PYTHON) benchmarks/samplers.py

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: models
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[benchmarks]'
	for name in quality training tuning uncertainty promise samplers sampling data retrieval live scaling serving loop awkward; do \
	  $(WRAP) $(BIN)/python benchmarks/$$name.py || exit; done
