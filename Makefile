PYTHON ?= python3
TORCH := torch==2.13.0
NVCC := cuda-toolkit[nvcc,cccl,cudart,crt,nvvm]==13.0.*
BIN := .venv/bin

.PHONY: demo test test-gpu versions reference lint tools clean

demo: tools .venv/.demo
	$(BIN)/gdb-torch demo --python $(BIN)/python

test: tools .venv/.dev
	@sh scripts/install-cuda-gdb.sh
	$(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

test-gpu: tools .venv/.dev
	@$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("the torch in .venv sees no GPU")'
	$(BIN)/python -m pytest -m gpu $(ARGS)

versions: tools .venv/.dev
	$(BIN)/python scripts/versions.py $(ARGS)

reference: tools .venv/.dev
	$(BIN)/python scripts/reference.py > docs/commands.md

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

tools:
	@sh scripts/install-tools.sh

.venv/.demo: pyproject.toml setup.py
	@echo "==> Making an environment in .venv with $(TORCH)"
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install $(TORCH) -e '.[demo]'
	@touch $@

.venv/.dev: .venv/.demo
	@echo "==> Adding the test tools"
	$(BIN)/python -m pip install -e '.[dev]'
	test -x /usr/local/cuda/bin/nvcc || $(BIN)/python -m pip install '$(NVCC)'
	@touch $@

clean:
	rm -rf .venv .cache build dist *.egg-info
