PYTHON ?= python3
UV := $(or $(shell command -v uv),.tools/bin/uv)
EXTRAS := $(shell nvidia-smi -L 2>/dev/null | grep -q '^GPU' && echo --extra cuda)
PYTEST := .venv/bin/python -m pytest --numprocesses=2 --dist=loadfile

.PHONY: install demo smoke gpu test test-slow lint wheel tables

# Builds .venv from uv.lock, with JAX's CUDA build where there is an NVIDIA GPU.
install: $(UV)
	$(UV) sync --frozen --inexact --quiet --compile-bytecode $(EXTRAS)
	.venv/bin/python -m compileall -q medic_jax

demo: install
	.venv/bin/python -m medic_jax.main --config=configs/demo.py

smoke: install
	.venv/bin/python -m medic_jax.main --config=configs/smoke.py

# For the speed-ups too: make gpu PEER=DIR PEER_PYTHON=PYTHON
gpu: install
	.venv/bin/python benchmarks/check_gpu.py $(if $(PEER),--peer="$(PEER)") \
		$(if $(PEER_PYTHON),--peer_python="$(PEER_PYTHON)")

test: install
	$(PYTEST) -m "not slow"

test-slow: install
	$(PYTEST) -m slow

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

# Every table of the paper, on the smoke config.
tables: install
	for table in launch/*.toml; do \
		.venv/bin/medic sweep $$table --config=smoke --seeds=0 || exit; \
	done

# Builds the wheel, and uses it away from the checkout, with only the dependencies that it declares.
wheel: $(UV)
	.ci/check_wheel "$(abspath $(UV))"

# Some Pythons come without pip and others without venv, so either will do.
.tools/bin/uv:
	$(PYTHON) -m pip install --quiet --target .tools uv || \
		{ $(PYTHON) -m venv .tools && .tools/bin/pip install --quiet uv; }
