BIN := .venv/bin
INSTALL := $(BIN)/python scripts/install.py
INSTALLED := .venv/.installed
DEMO_INSTALLED := .venv/.installed-demo
# pytest cannot start with its standard input closed.
PYTEST := </dev/null $(BIN)/pytest
FUZZ_SECONDS := 180
AGENTS := claude codex gemini opencode aider
TEST_TOOLS := bwrap curl wget git tmux node npm
# These drive browsers or servers, start many sandboxes or move much data, and would take `make test` past five minutes.
SLOW_SANDBOX := clients learning files git profile project_policy sources tcp prompt repository jobs max_cost \
	python_run programs reload ceiling_in_a_run
SLOW_TESTS := tests/integration $(SLOW_SANDBOX:%=tests/sandbox/test_%.py) tests/agent/test_in_sandbox.py \
	tests/docs/test_commands.py tests/docs/test_guides.py tests/page tests/traffic/test_memory.py \
	tests/traffic/test_soak.py tests/test_demo.py tests/jobs tests/control tests/notify \
	tests/review/test_retired.py tests/review/test_gate_status.py

.PHONY: install demo test test-integration test-agents test-containers stress fuzz bench docs lint format pin clean

# Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile every edited file again.
install: $(INSTALLED)
	@$(BIN)/python -m compileall -q proxy agent

$(BIN)/pip:
	@python=$$(scripts/find-python) && echo "Making .venv with $$python" && "$$python" -m venv .venv

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --compile --editable '.[dev]'
	@touch $@ $(DEMO_INSTALLED)

# The demo imports a small part of what is installed, and Python compiles that part on the way.
$(DEMO_INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing exitgate into .venv"
	@$(INSTALL) --no-compile --editable '.[anthropic]' trustme
	@touch $@

demo: $(DEMO_INSTALLED)
	@scripts/need bwrap curl
	@PYTHONDONTWRITEBYTECODE= $(BIN)/python -m demo

test: install
	@scripts/need $(TEST_TOOLS)
	$(PYTEST) --numprocesses auto --maxprocesses 4 --dist worksteal $(SLOW_TESTS:%=--ignore %) \
		--ignore tests/agents --ignore tests/containers --ignore tests/traffic/test_neighbours.py

test-integration: install
	@scripts/need $(TEST_TOOLS) javac chromium chromedriver firefox-esr jq mvn bundle composer
	@scripts/need geckodriver pdftotext vault psql postgres redis-cli redis-server nginx ssh sshd
	@scripts/need js-tools git-lfs go
	$(PYTEST) --numprocesses 2 --dist worksteal $(SLOW_TESTS)

test-agents: install
	@scripts/need bwrap curl git ip node npm tmux
	@scripts/get-agents $(AGENTS)
	scripts/test-agents tests/agents -k '$(AGENTS:%=% or) own_agent'

test-containers: install
	scripts/test-containers

stress: install
	@scripts/need curl
	$(PYTEST) --full-size --capture no --timeout 1800 tests/traffic/test_neighbours.py \
		tests/traffic/test_memory.py tests/traffic/test_soak.py

fuzz: install
	$(INSTALL) --compile atheris
	$(BIN)/python -m tests.fuzz $(FUZZ_SECONDS)

bench: install
	@scripts/need bwrap curl git ip
	$(BIN)/python -m bench

docs: install
	$(BIN)/python scripts/reference.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# Pins what .venv holds now. To upgrade, run pip install --upgrade there first.
pin:
	{ echo '# The versions that are tested. `make pin` writes this file.'; \
	  $(BIN)/python -m pip freeze --exclude-editable; } > constraints.txt

clean:
	rm -rf .venv .tools .mypy_cache .pytest_cache .ruff_cache .hypothesis dist
