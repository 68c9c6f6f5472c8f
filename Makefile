PYTHON ?= python3
UV := $(or $(shell command -v uv),.tools/bin/uv)
EXTRAS := $(shell nvidia-smi -L 2>/dev/null | grep -q '^GPU' && echo --extra cuda)

.PHONY: install demo smoke gpu test lint

# Builds .venv from uv.lock, with JAX's CUDA build where there is an NVIDIA GPU.
install: $(UV)
	$(UV) sync --frozen --inexact --quiet $(EXTRAS)

demo: install
	.venv/bin/python -m medic_jax.main --config=configs/demo.py

smoke: install
	.venv/bin/python -m medic_jax.main --config=configs/smoke.py

# For the speed-ups too: make gpu PEER=DIR PEER_PYTHON=PYTHON
gpu: install
	.venv/bin/python benchmarks/check_gpu.py $(if $(PEER),--peer="$(PEER)") \
		$(if $(PEER_PYTHON),--peer_python="$(PEER_PYTHON)")

test: install
	.venv/bin/python -m pytest

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

# Some Pythons come without pip and others without venv, so either will do.
.tools/bin/uv:
	$(PYTHON) -m pip install --quiet --target .tools uv || \
		{ $(PYTHON) -m venv .tools && .tools/bin/pip install --quiet uv; }
