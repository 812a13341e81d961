# Tests and linters.

.PHONY: test test-sweep test-kills test-programs test-run test-peers lint format

UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))
# Open MPI leaks, and LeakSanitizer would fail every rank for it.
SANITIZED := BUILD=$(BUILD)/sanitized CUDA=no MPI=no \
    CFLAGS='-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all'
# Watching the scope of the product's sums keeps them out of registers, at a fifth of the speed.
ifneq ($(findstring -fsanitize=address,$(CFLAGS)),)
$(ISAS:%=$(BUILD)/objects/kernels/cpu/vector/tile.%.o): override CFLAGS += \
    -O2 -fno-sanitize-address-use-after-scope
endif
export MILLRACE = $(abspath $(BUILD))/bin/millrace
export PYTHONDONTWRITEBYTECODE = 1

$(BUILD)/tests/unit/%: $(BUILD)/objects/tests/unit/%.o $(ROLES:%=$(BUILD)/objects/%.a) $(ARCHIVES)
	@echo "link $@" && mkdir -p $(@D)
	@$(LINK) -o $@ $^ $(LIBRARIES) $$($(PKG_CONFIG) --libs cmocka)

# Every test runs plain. Of the end-to-end ones, these run again under the sanitizers; CI names all.
SANITIZED_TESTS ?= $(patsubst %,tests/pipeline/test_%.py, \
    run commands prepare xsim sinks protocol released bad_input variants limits)
PIPELINE_TESTS := tests/pipeline

test:
	@make/setup build test
	@$(SUBMAKE) test-run
	@$(SUBMAKE) test-run $(SANITIZED) PIPELINE_TESTS='$(SANITIZED_TESTS)'
	@$(if $(filter yes,$(CUDA)),$(MAKE) test-cuda)

test-programs: all $(UNIT_TESTS)

# Much of these tests' time is waiting, so four go at once.
test-run: test-programs
	@for test in $(UNIT_TESTS); do $$test || exit; done
	@$$(make/setup --python) -m pytest --numprocesses 4 $(PIPELINE_TESTS)

# Of these two, `make test` runs a sample. A failed logger means waiting, so many go at once.
test-sweep:
	@make/setup build test
	@$(SUBMAKE) all
	@MILLRACE_SWEEP=all $$(make/setup --python) -m pytest --numprocesses 12 tests/pipeline/test_sweep.py

KILLS ?= 1000
test-kills:
	@make/setup build test
	@$(SUBMAKE) all
	@MILLRACE_CHAOS_KILLS=$(KILLS) $$(make/setup --python) -m pytest -rP --numprocesses 2 tests/pipeline/test_chaos.py

PEER_PYTHON = $$(tests/environment tests/peers/requirements.txt)/bin/python

test-peers:
	@make/setup build peers
	@$(SUBMAKE) all
	@python=$(PEER_PYTHON) && "$$python" -m pytest tests/peers

STRICT := -Wall -Wextra -Wno-missing-field-initializers -Werror -Wpedantic -Wconversion -Wshadow \
          -Wstrict-prototypes -Wmissing-prototypes -Wcast-qual -Wformat=2 -Wundef -Wvla \
          -Wwrite-strings -Wimplicit-fallthrough
STRICT_CUDA := $(filter-out %-prototypes,$(STRICT))
C_FILES = $(shell find kernels common pipelines tests $(ROLES) | grep -E '\.(c|h|cc|cu|cuh)$$')
SCRIPTS := $(addprefix pipelines/,millrace supervisor slurm.sbatch demo demo-mexma demo-device catalogues fortunes) make/setup tests/environment .ci/run \
    $(filter-out packaging/gpu-kit %.txt,$(wildcard packaging/* packaging/gpu-kit/* tests/portability/*))
RUFF = $$(tests/environment tests/lint-requirements.txt)/bin/ruff

lint:
	@make/setup build test lint blas peers
	@clang-format --dry-run --Werror $(C_FILES)
	@shellcheck $(SCRIPTS) make/layers tests/fuzz/run
	@make/layers
	@ruff=$(RUFF) && "$$ruff" check --no-cache tests && "$$ruff" format --no-cache --check tests
	@$(SUBMAKE) all BUILD=$(BUILD)/strict CUDA=no CFLAGS=-O2 WARNINGS='$(STRICT)' >/dev/null
	@$(SUBMAKE) $(addprefix tidy/,$(filter %.c $(if $(NVCC),%.cc %.cu),$(C_FILES))) \
	    $(if $(NVCC),$(addprefix strict/,$(CUDA_SOURCES)))

strict/%:
	@$(CXX) $(EMULATED_LANGUAGE) $(STRICT_CUDA) -fsyntax-only $*

tidy/%: TIDY_FLAGS = $(if $(filter %.c,$*),$(LANGUAGE), \
    $(if $(filter common/%,$*),$(LANGUAGE_CXX),$(EMULATED_LANGUAGE))) \
    $(if $(filter kernels/cpu/vector/%,$*),$(ISA_FLAGS_$(lastword $(ISAS))))
tidy/%:
	@output=$$(clang-tidy --quiet $* -- $(TIDY_FLAGS) 2>&1) || { echo "$$output"; false; }

format:
	@clang-format -i $(C_FILES)
	@$(RUFF) format --no-cache tests

include make/fuzz.mk
