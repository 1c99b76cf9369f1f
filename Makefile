# Each target sets up what it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test newest webgpu parity bench lint docs

demo: .venv/.base
	$(BIN)/rushlight demo

test: .venv/.test
	$(BIN)/pytest -q -n auto $(ARGS)

# compile reads bytecode and watches calls, and each release of Python changes both.
newest: .venv/.newest
	.venv/newest/bin/python -m pytest -q -n auto tests/transforms src/rushlight/transforms $(ARGS)

# It needs an adapter, for which Mesa's software Vulkan will do.
webgpu: .venv/.test .venv/.webgpu
	$(BIN)/pytest -q -n auto --device webgpu tests/backends/gpu tests/backends/webgpu $(ARGS)
	$(BIN)/python -m tests.programs --device webgpu --count 25
	RUSHLIGHT_WEBGPU=core $(BIN)/python -m tests.programs --device webgpu --count 15 --trial values

parity: .venv/.test .venv/.peers
	$(BIN)/pytest -q -n 2 --dist worksteal tests/parity $(ARGS)

# llama.cpp is built for this machine, which takes minutes. OpenVINO comes without its telemetry.
# If either fails, its rows say so.
bench: .venv/.peers
	-$(BIN)/pip install -q llama-cpp-python gguf
	-$(BIN)/pip install -q --no-deps openvino
	$(BIN)/python -m benchmarks $(ARGS)

lint: .venv/.test .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: .venv/.docs
	$(BIN)/mkdocs build --strict

.venv/.base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.newest: .venv/.base
	rm -rf .venv/newest
	micromamba create -q -y -p $(CURDIR)/.venv/newest -c conda-forge python pip
	.venv/newest/bin/python -m pip install -q -e . einops hypothesis pytest pytest-xdist
	touch $@

.venv/.%: .venv/.base
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
