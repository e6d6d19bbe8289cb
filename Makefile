# Needs only Python 3.11+ and make. To choose the interpreter: make test PYTHON=python3.13

BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: help demo test test-faults lint bench constraints

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1 \2/p' Makefile | \
		while read -r target text; do printf 'make %-12s %s\n' "$$target" "$$text"; done

demo: $(INSTALLED) ## Start private servers and show Dueline at work
	$(BIN)/dueline demo

test: $(INSTALLED) ## Run the tests, on real servers
	$(BIN)/pytest --ignore=tests/faults

test-faults: $(INSTALLED) ## Run the slow tests that break processes and servers
	$(BIN)/pytest tests/faults

lint: $(INSTALLED) ## Check style, formatting, types and layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED) ## Measure lateness and throughput
	$(BIN)/python -m benchmarks

constraints: ## Pin the newest version of every dependency in constraints.txt
	@PYTHON='$(PYTHON)' sh infra/pin-versions.sh

$(INSTALLED): pyproject.toml constraints.txt
	@PYTHON='$(PYTHON)' sh infra/create-venv.sh .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev]'
	@touch $@
