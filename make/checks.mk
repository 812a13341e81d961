# Tests, benchmarks and linters.

.PHONY: test test-programs test-run test-peers bench bench-products lint format

UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))
SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all
export MILLRACE = $(abspath $(BUILD))/bin/millrace
export PYTHONDONTWRITEBYTECODE = 1

$(BUILD)/tests/unit/%: $(BUILD)/objects/tests/unit/%.o $(ROLES:%=$(BUILD)/objects/%.a) $(ARCHIVES)
	@echo "link $@" && mkdir -p $(@D)
	@$(LINK) -o $@ $^ $(LIBRARIES) $$($(PKG_CONFIG) --libs cmocka)

test:
	@make/setup build test
	@$(SUBMAKE) test-run
	@$(SUBMAKE) test-run BUILD=$(BUILD)/sanitized CFLAGS='$(SANITIZE)'

test-programs: all $(UNIT_TESTS)

test-run: test-programs
	@for test in $(UNIT_TESTS); do $$test || exit; done
	@$$(make/setup --python) -m pytest tests/pipeline

PEER_PYTHON = $$(tests/environment tests/peers/requirements.txt)/bin/python

test-peers:
	@make/setup build peers
	@$(SUBMAKE) all
	@python=$(PEER_PYTHON) && "$$python" -m pytest tests/peers

bench:
	@make/setup build peers demo
	@$(SUBMAKE) all
	@python=$(PEER_PYTHON) && "$$python" tests/bench/pipeline.py $(if $(TEXT),--text "$$TEXT")

bench-products:
	@make/setup build blas
	@$(SUBMAKE) $(BUILD)/tests/bench/products
	@OMP_NUM_THREADS=1 $(BUILD)/tests/bench/products

$(BUILD)/tests/bench/products: $(BUILD)/objects/tests/bench/products.o $(BUILD)/objects/kernels.a
	@mkdir -p $(@D)
	@$(LINK) -o $@ $^ -ldnnl -lopenblas -lm

STRICT := -Wall -Wextra -Wno-missing-field-initializers -Werror -Wpedantic -Wconversion -Wshadow \
          -Wstrict-prototypes -Wmissing-prototypes -Wcast-qual -Wformat=2 -Wundef -Wvla \
          -Wwrite-strings -Wimplicit-fallthrough
C_FILES = $(shell find kernels common pipelines tests $(ROLES) -name '*.[ch]')
SCRIPTS := pipelines/millrace pipelines/demo make/setup tests/environment .ci/run
RUFF = $$(tests/environment tests/lint-requirements.txt)/bin/ruff

lint:
	@make/setup build test lint blas peers
	@clang-format --dry-run --Werror $(C_FILES)
	@shellcheck $(SCRIPTS)
	@ruff=$(RUFF) && "$$ruff" check --no-cache tests && "$$ruff" format --no-cache --check tests
	@$(SUBMAKE) all BUILD=$(BUILD)/strict WARNINGS='$(STRICT)' >/dev/null
	@$(SUBMAKE) $(addprefix tidy/,$(filter %.c,$(C_FILES)))

tidy/kernels/cpu/vector/%: TIDY_FLAGS = $(ISA_FLAGS_$(lastword $(ISAS)))
tidy/%:
	@output=$$(clang-tidy --quiet $* -- $(LANGUAGE) $(TIDY_FLAGS) 2>&1) || { echo "$$output"; false; }

format:
	@clang-format -i $(C_FILES)
	@$(RUFF) format --no-cache tests
