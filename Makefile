# Needs only Python 3.15 or newer. Everything else goes into .venv.
NEW_ENOUGH = -c 'import sys; sys.exit(sys.version_info < (3, 15))'
PYTHON ?= $(shell for p in python3 python3.15; do \
	$$p $(NEW_ENOUGH) 2>/dev/null && { echo $$p; break; }; done)
BIN := $(CURDIR)/.venv/bin
INSTALL = "$(BIN)/python" -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable
BACKEND ?= local
PYTEST_ARGS ?=
BENCH_ARGS ?=

.PHONY: install demo test lint bench clean

install: .venv/installed

demo: .venv/installed
	@PATH="$(BIN):$$PATH" sh docs/demo.sh $(BACKEND)

test: .venv/installed-test
	"$(BIN)/pytest" --numprocesses 4 --dist worksteal $(PYTEST_ARGS)

lint: .venv/installed-lint
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"
	git ls-files -z '*.sh' .ci/run tests/testbed/testbed | xargs -0 "$(BIN)/shellcheck"

bench: .venv/installed-test
	"$(BIN)/python" -m benchmarks $(BENCH_ARGS)

clean:
	rm -rf .venv build dist benchmarks/.peers

.venv/pyvenv.cfg:
	@test -n "$(PYTHON)" || { echo "Orch needs Python 3.15 or newer. Name yours: make PYTHON=/path/to/python" >&2; exit 1; }
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/installed: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALL) .
	"$(BIN)/python" -m compileall -q orchestrator backends wrappers
	@touch $@

.venv/installed-%: .venv/installed
	$(INSTALL) '.[epn,$*]'
	@touch $@
