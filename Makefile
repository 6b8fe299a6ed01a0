# Needs only Python 3.11 or newer, and make. Choose another Python with `make PYTHON=python3.12`.
# `make lint` also needs Node 18 or newer, to check the scripts of the views.
PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
CUPY ?= .venv-cupy
TORCH ?= .venv-torch
MPI ?= .venv-mpi
NATIVE ?= .venv-native
SITE ?= .venv-site
HUB ?= .venv-hub
HUB_PYTHON ?= /usr/bin/python3
WORKSPACE ?= workspace
BIN := $(VENV)/bin

.PHONY: lab test test-browser test-cupy test-torch test-mpi test-native test-site test-hub lint notebooks docs models bench

# Flags for JupyterLab go in ARGS, as in `make lab ARGS="--no-browser --port 9000"`.
lab: $(VENV)/.lab
	$(BIN)/opscope lab "$(WORKSPACE)" $(ARGS)

# The notebooks' stored pictures were laid out by the pinned engine, which is the same everywhere.
test: $(VENV)/.dev
	$(BIN)/pytest tests -n 2 --dist loadfile -m "not browser and not mpi and not native" $(ARGS)
	OPSCOPE_LAYOUT=wasi TQDM_DISABLE=1 $(BIN)/pytest notebooks -n 2 --dist loadfile \
		--nbval --nbval-current-env --nbval-sanitize-with notebooks/sanitize.cfg

# The views in Chromium, JupyterLab and Firefox. Without dot a graph has other sizes, and so does all
# that scrolls in it, so they run with each layout engine.
test-browser: $(VENV)/.dev
	$(BIN)/pytest tests/views -n 2 --dist loadfile -m browser $(ARGS)
	OPSCOPE_LAYOUT=wasi $(BIN)/pytest tests/views -n 2 --dist loadfile -m browser $(ARGS)

# The gpu tests on Linux with no GPU: real CuPy, with its calls into CUDA replaced.
test-cupy: $(CUPY)/.cupy
	$(CUPY)/bin/pytest tests -n 2 -m gpu --dry-cupy $(ARGS)

# PyTorch's modules through from_torch, and the examples in the docs that need PyTorch.
test-torch: $(TORCH)/.torch
	OMP_NUM_THREADS=1 $(TORCH)/bin/pytest tests/torch_models tests/docs/test_docs.py -k torch -n 2 \
		--require-torch $(ARGS)

# The checks of meshes again as real processes on this machine, ranks that fail, and their notebook.
test-mpi: $(MPI)/.mpi
	$(MPI)/bin/pytest tests/dist -m mpi --require-mpi $(ARGS)

# Generated machine code against NumPy, between guard pages.
test-native: $(NATIVE)/.native
	OPENBLAS_NUM_THREADS=1 $(NATIVE)/bin/pytest -n 2 --dist worksteal -m native --require-native $(ARGS) \
		tests/native tests/views/test_kernels.py tests/recording/test_one_kernel.py tests/docs/test_docs.py

# The site as an installed wheel builds it, in Chromium. ARGS=--whole-site runs every lesson and lab.
test-site: $(SITE)/.site
	$(SITE)/bin/pip install --quiet --disable-pip-version-check --no-compile --no-deps --force-reinstall .
	$(SITE)/bin/pytest tests/site --require-site $(ARGS)

# docs/hub.md for real. Run it as root: it adds four Unix accounts, and removes them again. They
# must be able to read HUB and HUB_PYTHON, so opscope is copied there, and not linked.
test-hub: $(HUB)/.hub
	$(HUB)/bin/pip install --quiet --disable-pip-version-check --no-deps --force-reinstall .
	$(HUB)/bin/pytest tests/hub --require-hub $(ARGS)

lint: $(VENV)/.dev node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	npm run --silent lint

# Run the notebooks again and store their outputs.
notebooks: $(VENV)/.dev
	$(BIN)/python tests/notebooks/refresh.py
	$(BIN)/python -m tests.labs.refresh

docs: $(VENV)/.dev
	$(BIN)/python tests/docs/op_table.py
	$(BIN)/python tests/docs/onnx_table.py

# Real models against Paddle, ONNX Runtime and PyTorch. It downloads them once (about 1 GB).
models: $(PEERS)/.peers
	$(PEERS)/bin/pytest tests/models $(ARGS)

# `make bench ARGS="chain loop --rounds 20"` runs a part. CUDA=12 or 13 installs the GPU's peers too.
bench: $(PEERS)/.peers $(if $(CUDA),$(PEERS)/.cuda$(CUDA))
	$(PEERS)/bin/python -m tests.benchmarks $(ARGS)

$(BIN)/pip $(PEERS)/bin/pip $(CUPY)/bin/pip $(TORCH)/bin/pip $(MPI)/bin/pip $(NATIVE)/bin/pip $(SITE)/bin/pip: %/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "opscope needs Python 3.11 or newer. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $*

# .lab and .dev each record that the extra of that name is installed.
$(VENV)/.lab $(VENV)/.dev: $(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@

# npm writes this file last, so it records that the checkers of the scripts are installed.
node_modules/.package-lock.json: package.json package-lock.json
	@command -v npm >/dev/null || { echo "make lint needs Node 18 or newer, with npm."; exit 1; }
	npm ci --no-audit --no-fund

# The peers have an environment of their own, so that nothing else can come to depend on them.
$(PEERS)/.peers: pyproject.toml tests/models/requirements.txt | $(PEERS)/bin/pip
	$(PEERS)/bin/pip install --quiet --disable-pip-version-check --editable ".[mpi]" -r tests/models/requirements.txt
	@touch $@

$(PEERS)/.cuda%: $(PEERS)/.peers
	$(PEERS)/bin/pip install --quiet --disable-pip-version-check --editable ".[cuda$*]" torch transformers onnxscript
	@touch $@

$(CUPY)/.cupy: pyproject.toml tests/dry_cupy/requirements.txt | $(CUPY)/bin/pip
	$(CUPY)/bin/pip install --quiet --disable-pip-version-check --editable . -r tests/dry_cupy/requirements.txt
	@touch $@

$(TORCH)/.torch: pyproject.toml tests/torch_models/requirements.txt | $(TORCH)/bin/pip
	$(TORCH)/bin/pip install --quiet --disable-pip-version-check --editable ".[torch]" -r tests/torch_models/requirements.txt
	@touch $@

$(MPI)/.mpi: pyproject.toml tests/dist/requirements.txt | $(MPI)/bin/pip
	$(MPI)/bin/pip install --quiet --disable-pip-version-check --editable ".[mpi]" -r tests/dist/requirements.txt
	@touch $@

$(NATIVE)/.native: pyproject.toml tests/native/requirements.txt | $(NATIVE)/bin/pip
	$(NATIVE)/bin/pip install --quiet --disable-pip-version-check --editable ".[native]" -r tests/native/requirements.txt
	@touch $@

$(SITE)/.site: pyproject.toml tests/site/requirements.txt | $(SITE)/bin/pip
	$(SITE)/bin/pip install --quiet --disable-pip-version-check --no-compile ".[site]" -r tests/site/requirements.txt
	@touch $@

$(HUB)/.hub: pyproject.toml deploy/constraints.txt tests/hub/requirements.txt
	$(HUB_PYTHON) -m venv $(HUB)
	$(HUB)/bin/pip install --quiet --disable-pip-version-check -c deploy/constraints.txt ".[lab,teach,hub]" -r tests/hub/requirements.txt
	npm install --silent --global --prefix $(HUB) configurable-http-proxy@5.3.0
	@touch $@
