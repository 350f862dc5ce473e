PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PROTOC := .tools/protoc/bin/python -m grpc_tools.protoc --proto_path=protos
# The tests mostly wait for real processes, so a few run side by side.
PYTEST := $(BIN)/pytest --numprocesses 4 --dist loadfile
PROTOS := $(wildcard protos/xbaton_protos/*.proto)
# Some images set it. Each of the many processes that the tests start would compile xbaton anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test-quick test test-all test-stacks test-gpu lint bench protos check-protos schema constraints clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-13s %s\n", $$1, $$2}' Makefile

demo: .venv/demo.done ## Capture a real three-process JAX job
	$(BIN)/xbaton demo

test-quick: .venv/test.done ## Run the tests of logic, which start no process
	$(BIN)/pytest -p tests.support.quick tests/unit tests/sim -m "not heavy"

test: .venv/test.done ## Run the tests that need only Python packages and JAX
	$(PYTEST) -m "not heavy"

# In the order of the files, so that the longest tests do not come last.
test-all: .venv/heavy.done ## Run the rest: TensorFlow, PyTorch, servers, a browser, long property tests
	tests/install-programs
	$(PYTEST) --no-loadscope-reorder -m "heavy and not alone"
	$(BIN)/pytest -m alone

test-stacks: .venv/test.done ## Capture real training stacks, old and new; K=name picks some
	$(BIN)/pytest tests/stacks $(if $(K),-k '$(K)')

test-gpu: .venv/test.done ## Capture jobs on an NVIDIA GPU, or skip without one
	$(BIN)/pytest -rs tests/gpu $(if $(K),-k '$(K)')

lint: .venv/lint.done ## Run ruff, mypy and import-linter, and Biome and tsc for the pages
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	tools/pages/check

bench: .venv/heavy.done ## Measure the figures in docs/performance.md (needs a C compiler)
	$(BIN)/python -m benchmarks

protos: .tools/protoc.done ## Regenerate the code for the .proto files
	$(PROTOC) --python_out=protos --pyi_out=protos $(PROTOS)

check-protos: .tools/protoc.done ## Fail if that code is out of date
	rm -rf .tools/fresh && mkdir .tools/fresh
	$(PROTOC) --python_out=.tools/fresh --pyi_out=.tools/fresh $(PROTOS)
	diff -r -x '*.proto' -x '__*' -x py.typed .tools/fresh/xbaton_protos protos/xbaton_protos

schema: .venv/demo.done ## Regenerate the configuration's JSON Schema
	$(BIN)/python -c 'from xbaton._daemon.config.schema import json_schema; print(json_schema())' \
	  > config/daemon.schema.json

constraints: .venv/heavy.done .venv/lint.done ## Pin what is installed in .venv
	{ echo '# What the tests last passed with. Written by `make constraints`.'; \
	  $(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//'; } > constraints.txt

clean: ## Remove the environments and the demo's traces
	rm -rf .venv .tools xbaton-demo

.venv/pip.done:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	touch $@

.venv/demo.done: .venv/pip.done pyproject.toml constraints.txt
	$(INSTALL) --editable '.[demo,kubernetes,postgres,s3]'
	touch $@

.venv/test.done .venv/lint.done: .venv/%.done: .venv/demo.done
	$(INSTALL) --group $*
	touch $@

.venv/heavy.done: .venv/test.done
	$(INSTALL) --group heavy
	touch $@

# Old enough that its code loads on protobuf 5.28 and on the newest. It needs Python 3.12 or older.
.tools/protoc.done:
	$(PYTHON) -m venv .tools/protoc
	.tools/protoc/bin/python -m pip install --quiet grpcio-tools==1.62.3
	touch $@
