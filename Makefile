# Needs only Python 3.11+ and make. Every target installs what it needs into .venv.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
INSTALLED := .venv/.installed

.PHONY: install demo test test-course lint book test-site lock

install: $(INSTALLED)

# Bytecode is compiled now because a contained worker can't, and TensorFlow starts twice as fast.
$(INSTALLED): requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	test -x "$(BIN)/pip" || $(PYTHON) -m venv .venv
	"$(BIN)/pip" install --quiet uv
	"$(BIN)/uv" pip install --quiet --python "$(BIN)/python" --compile-bytecode -r requirements.lock -e .
	touch $@

demo: $(INSTALLED)
	"$(BIN)/autograder" demo

test: $(INSTALLED)
	"$(BIN)/pytest" -n 2 --dist loadgroup -m "not site and not course" $(PYTEST_OPTIONS)

# The slow tests: every sample answer, the book's claims, and notebooks in real kernels.
test-course: $(INSTALLED)
	"$(BIN)/pytest" -n 2 --dist loadgroup -m course $(PYTEST_OPTIONS)

lint: $(INSTALLED)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

book: $(INSTALLED)
	"$(BIN)/jupyter-book" build . -W --keep-going

# Needs chromium on PATH.
test-site: book
	"$(BIN)/pytest" -m site tests/book/test_site.py

lock: $(INSTALLED)
	"$(BIN)/uv" pip compile pyproject.toml --quiet --universal --python-version 3.11 \
		--extra book --extra cluster --extra jax --extra dev --no-header --no-annotate -o requirements.lock
