PYTHON ?= python3
EXTRAS ?= dev
BIN := .venv/bin

.PHONY: demo test install lint gpu-check

demo: install
	$(BIN)/mage train kuhn

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

install: .venv/installed-$(EXTRAS)

.venv/installed-$(EXTRAS): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "MAGE needs Python 3.11 or later: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$(EXTRAS)]'
	touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu-check: install
	@$(BIN)/python -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "torch finds no CUDA device.")'
	MAGE_TEST_DEVICE=cuda $(BIN)/pytest tests/unit/test_local_model.py tests/unit/test_update.py
	$(BIN)/mage train kuhn-smollm model.device=cuda training.mixed_precision=bf16 training.updates=5
