PYTHON ?= python3
UV := $(or $(shell command -v uv),.tools/bin/uv)
VENV := .venv
PYTEST := $(VENV)/bin/python -m pytest --numprocesses=2 --dist=loadfile

# The extra with JAX's CUDA build: cuda13, cuda (which is CUDA 12), or nothing without an NVIDIA GPU.
# CUDA 13 needs driver 580 or later, and compute capability 7.5 or more on every card.
MEDIC_CUDA ?= $(shell nvidia-smi -L 2>/dev/null | grep -q '^GPU' && \
	nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null | \
	LC_ALL=C awk -F, '$$1 + 0 >= 580 && $$2 + 0 >= 7.5 { fit++ } \
		END { print (NR && fit == NR) ? "cuda13" : "cuda" }')
EXTRA := $(MEDIC_CUDA)
ifneq ($(filter-out cuda cuda13,$(EXTRA))$(word 2,$(EXTRA)),)
$(error MEDIC_CUDA is "$(EXTRA)". Set it to cuda, to cuda13, or to nothing)
endif
OTHER_BUILD = $(wildcard $(VENV)/lib/*/site-packages/jax_cuda$(if $(filter cuda,$(EXTRA)),13,12)_*)
CUDA_PACKAGES = $(sort $(shell sed -nE 's/^name = "((jax-cuda|nvidia-).*)"/\1/p' uv.lock))

.PHONY: install demo smoke gpu gpu-compile test test-slow lint wheel tables

# Builds .venv from uv.lock, and keeps what else is installed there, except the other CUDA build.
# The two builds own some of the same files, so both are removed before the right one is installed.
install: $(UV)
	$(if $(and $(EXTRA),$(OTHER_BUILD)),$(UV) pip uninstall --quiet --python $(VENV) $(CUDA_PACKAGES))
	UV_PROJECT_ENVIRONMENT=$(VENV) $(UV) sync --frozen --inexact --quiet --compile-bytecode $(addprefix --extra ,$(EXTRA))
	$(VENV)/bin/python -m compileall -q medic_jax

demo: install
	$(VENV)/bin/python -m medic_jax.main --config=configs/demo.py

smoke: install
	$(VENV)/bin/python -m medic_jax.main --config=configs/smoke.py

# For the speed-ups too: make gpu PEER=DIR PEER_PYTHON=PYTHON
gpu: install
	$(VENV)/bin/python benchmarks/check_gpu.py $(if $(PEER),--peer="$(PEER)") \
		$(if $(PEER_PYTHON),--peer_python="$(PEER_PYTHON)")

# Compiles for GPUs without needing one. The CUDA build is several GB, so it stays out of .venv.
gpu-compile: $(UV)
	UV_PROJECT_ENVIRONMENT=.venv-cuda $(UV) sync --frozen --quiet --no-dev --extra cuda
	.venv-cuda/bin/python benchmarks/compile_gpu.py $(ARGS)

test: install
	$(PYTEST) -m "not slow"

test-slow: install
	$(PYTEST) -m slow

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-logo

# Every table of the paper, on the smoke config.
tables: install
	for table in launch/*.toml; do \
		$(VENV)/bin/medic sweep $$table --config=smoke --seeds=0 || exit; \
	done

# Builds the wheel, and uses it away from the checkout, with only the dependencies that it declares.
wheel: $(UV)
	.ci/check_wheel "$(abspath $(UV))"

# Some Pythons come without pip and others without venv, so either will do.
.tools/bin/uv:
	$(PYTHON) -m pip install --quiet --target .tools uv || \
		{ $(PYTHON) -m venv .tools && .tools/bin/pip install --quiet uv; }
