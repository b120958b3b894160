# Each target makes the environment that it needs, in .venv. Only Python 3.11 or later is assumed.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run course site test test-all test-lowest lint fuzz fuzz-models opencl devices mxnet mutations conformance bench

run: $(VENV)/.base  ## check and time a scheduled matmul
	$(BIN)/refcomp check examples/matmul.py

course: $(patsubst %.py,%.ipynb,$(wildcard docs/course/[0-9]*.py)) $(VENV)/.notebooks  ## the lessons, in JupyterLab
	$(BIN)/jupyter lab --notebook-dir . docs/course/01_expressions.ipynb

# A notebook that exists may hold a student's answers, so it is never made again.
docs/course/%.ipynb: | $(VENV)/.notebooks
	sed '/^Next: /s/\.py)/.ipynb)/' docs/course/$*.py | $(BIN)/jupytext --quiet --from py:percent -o $@ \
		--update-metadata '{"kernelspec": {"name": "python3", "display_name": "Python 3"}}'

site: $(VENV)/.docs  ## the manual and the course as a site, in build/site
	$(BIN)/sphinx-build --quiet --fail-on-warning --nitpicky --conf-dir docs/site . build/site

test: lint  ## everything that needs only Python
	$(BIN)/pytest -n auto

test-all: test $(VENV)/.peers  ## also the tests that need peers, the model hub or other tools
	$(BIN)/pytest -n auto -m peers

test-lowest: $(VENV)/.base  ## some of the tests, on the lowest version of each dependency
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(VENV)-lowest
	$(BIN)/uv pip install --quiet --python $(VENV)-lowest --resolution lowest-direct -e . "pytest>=9"
	$(VENV)-lowest/bin/pytest tests/cli tests/runtime tests/deploying tests/test_backend.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p refcomp
	$(BIN)/lint-imports

fuzz: $(VENV)/.dev  ## the long campaign of random programs under random schedules
	$(BIN)/python -m tests.fuzzing.campaign

fuzz-models: $(VENV)/.dev  ## the long campaign of random models
	$(BIN)/python -m tests.fuzzing.model_campaign

mutations: $(VENV)/.dev  ## plant a fault in each pass, and see that the checks catch it
	$(BIN)/python -m tests.mutation.campaign

conformance: $(VENV)/.dev  ## all of ONNX's node cases, on the oracle and compiled
	$(BIN)/python -m tests.onnx_cases.run --target numpy
	$(BIN)/python -m tests.onnx_cases.run --target numba

opencl: $(VENV)/.peers  ## random programs and all of ONNX's node cases, on OpenCL and under Oclgrind
	$(BIN)/python -m tests.lowering.codegen.opencl.campaign
	oclgrind --data-races --build-options -cl-opt-disable \
		$(BIN)/python -m tests.lowering.codegen.opencl.campaign
	$(BIN)/python -m tests.onnx_cases.run --target opencl

devices: $(VENV)/.peers  ## refcomp deploy with zig, under QEMU for four architectures
	REFCOMP_TEST_ZIG=1 $(BIN)/pytest -m peers tests/deploy -k zig

mxnet: $(VENV)/.dev  ## models from the real MXNet, which gets an environment of its own
	$(PYTHON) -m venv $(VENV)/mxnet
	$(VENV)/mxnet/bin/pip install --quiet mxnet==1.9.1 numpy==1.23.5 onnx==1.13.1
	MXNET_PYTHON=$(VENV)/mxnet/bin/python $(BIN)/pytest -m peers tests/graph/test_mxnet.py

bench: $(VENV)/.peers  ## every figure in docs/performance.md
	$(BIN)/python -m benchmarks

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -e .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(BIN)/pip install --quiet -e ".[dev]"
	touch $@

$(VENV)/.docs: $(VENV)/.base
	$(BIN)/pip install --quiet -e ".[docs]"
	touch $@

$(VENV)/.notebooks: $(VENV)/.base
	$(BIN)/pip install --quiet -e ".[notebooks]"
	touch $@

$(VENV)/.peers: $(VENV)/.dev
	$(BIN)/pip install --quiet -e ".[cluster,coreml,cuda,deploy,docs,hub,opencl,peers]" -r tests/requirements-peers.txt
	touch $@
