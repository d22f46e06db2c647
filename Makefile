BIN := .venv/bin
INSTALLED := .venv/.installed
FUZZ_SECONDS := 180
AGENTS := claude codex gemini opencode aider
TEST_TOOLS := bwrap curl wget git tmux node npm
# These drive browsers or servers, start many sandboxes or move much data, and would take `make test` past five minutes.
SLOW_SANDBOX := clients learning files git profile project_policy sources tcp prompt repository jobs max_cost \
	python_run programs reload ceiling_in_a_run
SLOW_TESTS := tests/integration $(SLOW_SANDBOX:%=tests/sandbox/test_%.py) tests/agent/test_in_sandbox.py \
	tests/docs/test_commands.py tests/docs/test_python.py tests/page tests/traffic/test_memory.py \
	tests/traffic/test_soak.py tests/test_demo.py tests/jobs tests/control tests/notify
SLOW_TESTS += tests/review/test_retired.py tests/review/test_gate_status.py

.PHONY: install demo test test-integration test-agents test-containers stress fuzz bench lint format pin clean

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@test -x $(BIN)/pip || { python=$$(scripts/find-python) && echo "Making .venv with $$python" && "$$python" -m venv .venv; }
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@$(BIN)/python -m compileall -q proxy agent
	@touch $@

demo: install
	@scripts/need bwrap curl
	@$(BIN)/python -m demo

test: install
	@scripts/need $(TEST_TOOLS)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(SLOW_TESTS:%=--ignore %) \
		--ignore tests/agents --ignore tests/containers --ignore tests/traffic/test_neighbours.py

test-integration: install
	@scripts/need $(TEST_TOOLS) javac chromium chromedriver firefox-esr mvn bundle composer
	@scripts/need geckodriver pdftotext vault psql postgres redis-cli redis-server nginx ssh sshd
	@scripts/need js-tools git-lfs go
	$(BIN)/pytest --numprocesses 2 --dist worksteal $(SLOW_TESTS)

test-agents: install
	@scripts/need bwrap curl git ip node npm tmux
	@scripts/get-agents $(AGENTS)
	scripts/test-agents tests/agents -k '$(AGENTS:%=% or) own_agent'

test-containers: install
	scripts/test-containers

stress: install
	@scripts/need curl
	$(BIN)/pytest --full-size --capture no --timeout 1800 tests/traffic/test_neighbours.py \
		tests/traffic/test_memory.py tests/traffic/test_soak.py

fuzz: install
	$(BIN)/python -m pip install --quiet --constraint constraints.txt atheris
	$(BIN)/python -m tests.fuzz $(FUZZ_SECONDS)

bench: install
	@scripts/need bwrap curl git ip
	$(BIN)/python -m bench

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
