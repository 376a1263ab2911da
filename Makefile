PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
LAYERS := $(patsubst %/py.typed,%,$(wildcard */py.typed))

.PHONY: demo test test-targets lint chaos interop bench

demo: $(INSTALLED)
	$(BIN)/tailrace demo

# Most tests wait for servers, so three processes keep two cores busy.
test: $(INSTALLED)
	$(BIN)/pytest --numprocesses=3 --dist=loadfile --no-loadscope-reorder $(ARGS)

test-targets: $(INSTALLED)
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev-targets]'
	$(BIN)/pytest -m slow --timeout=600 $(ARGS)

# mypy names a package after its folder, so it is shown this one through a link named tailrace.
lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	links=$$(mktemp -d) && trap 'rm -r "$$links"' EXIT && cd "$$links" && \
		ln -s "$(CURDIR)" tailrace && \
		"$(CURDIR)/$(BIN)/mypy" --config-file tailrace/pyproject.toml \
			--cache-dir "$(CURDIR)/.mypy_cache" $(LAYERS:%=-p tailrace.%)
	$(BIN)/lint-imports

chaos: $(INSTALLED)
	$(BIN)/pytest tests/delivery/test_faults.py tests/mirror/test_cluster_faults.py \
		-m '' --capture=no --faults=20 --all-jobs $(ARGS)

interop: $(INSTALLED)
	$(BIN)/pytest tests/interop --timeout=1200 $(ARGS)

bench: $(INSTALLED)
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev-targets]'
	$(BIN)/python -m benchmarks $(ARGS)

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Tailrace needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
