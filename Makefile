# Each target sets up all that it needs, starting from a bare Debian or Ubuntu.

PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/python -m pytest -n 2 --dist worksteal
# A second software Vulkan driver, with another compiler than Mesa's. Debian's Chromium brings it.
SWIFTSHADER ?= /usr/lib/chromium/vk_swiftshader_icd.json

# SlangPy cannot open Debian 12's Mesa. conda-forge's is newer, and has cooperative matrices.
LAVAPIPE ?= $(abspath .venv/lavapipe)

.PHONY: demo test test-all test-long test-swiftshader test-vulkan lint setup system tools

demo: setup
	$(BIN)/python examples/demo.py

test: setup
	$(PYTEST) -m "not long"

test-all: test test-long test-swiftshader test-vulkan

test-long: setup tools
	$(PIP) torch==2.13.0 transformers==5.27.1 sentence-transformers==6.3.0 expecttest hypothesis
	$(PYTEST) -m long

test-swiftshader: setup tools
	VK_DRIVER_FILES=$(SWIFTSHADER) $(PYTEST) --adapter SwiftShader -k "not cpu and not cuda" \
	    tests/backends/gpu tests/backends/wgsl tests/runtime/test_cases.py \
	    tests/runtime/test_arithmetic.py::test_vectors tests/runtime/test_norms.py

test-vulkan: setup $(LAVAPIPE)/bin/spirv-val
	$(PIP) -e ".[vulkan]"
	VK_DRIVER_FILES=$$(echo $(LAVAPIPE)/share/vulkan/icd.d/lvp_icd.*.json) \
	    PATH="$$PATH:$(LAVAPIPE)/bin" $(PYTEST) -m vulkan

$(LAVAPIPE)/bin/spirv-val: | setup
	@command -v micromamba >/dev/null || { \
	    echo "The Vulkan tests get their driver with micromamba, which is not installed." >&2; \
	    echo "See https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2; \
	    exit 1; }
	micromamba create --yes --quiet --prefix $(LAVAPIPE) --override-channels -c conda-forge \
	    mesa-lavapipe=26 spirv-tools vulkan-validation-layers

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml | system
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(PIP) -e ".[dev]"
	touch $@

# Mesa drives AMD and Intel cards, and has the software adapter that the tests use without a GPU.
system:
	@test -x $(BIN)/pip || $(PYTHON) -c "import ensurepip" 2>/dev/null || venv=python3-venv; \
	$(call apt,$$venv libvulkan1 mesa-vulkan-drivers)

# A browser for the exported kernels, and an emulator and a linker for the Arm kernels.
tools:
	@$(call apt,chromium qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross)

# Installs the packages that are missing. A failure here is not the end, since the CPU needs none
# of them, and a test that does need one fails.
define apt
command -v apt-get >/dev/null || exit 0; \
missing=; \
for package in $(1); do \
    dpkg-query -W -f '$${Status}' $$package 2>/dev/null | grep -q "ok installed" \
        || missing="$$missing $$package"; \
done; \
test -n "$$missing" || exit 0; \
test "$$(id -u)" = 0 && sudo= || sudo=sudo; \
echo "Installing$$missing"; \
$$sudo apt-get update -qq; \
$$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $$missing \
    || echo "Could not install$$missing; going on without." >&2
endef
