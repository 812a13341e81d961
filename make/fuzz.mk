# The parsers under libFuzzer, and the threads under TSan.

.PHONY: fuzz test-fuzz fuzz-program test-threads

FUZZER := tests/fuzz/fuzzer
FUZZED := BUILD=$(BUILD)/fuzz CUDA=no MPI=no CC=clang CXX=clang++ \
    CFLAGS='-O1 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined \
    -fno-sanitize-recover=all'
FUZZ_SECONDS ?= 60

$(BUILD)/$(FUZZER): $(patsubst %.c,$(BUILD)/objects/%.o,$(wildcard tests/fuzz/*.c)) \
    $(addprefix $(BUILD)/objects/,evaluator/vectors.o trainer/scores.o trainer/cadence.o \
    logger.a common.a kernels/precision.o)
	@echo "link $@" && mkdir -p $(@D)
	@$(LINK) -fsanitize=fuzzer -fsanitize-link-c++-runtime -o $@ $^ $(LIBRARIES)

fuzz-program:
	@make/setup build fuzz
	@$(SUBMAKE) $(BUILD)/fuzz/$(FUZZER) $(FUZZED) >/dev/null

# Each goes on from the inputs that earlier runs found. TARGETS chooses among them.
fuzz: fuzz-program
	@tests/fuzz/run $(BUILD)/fuzz $(FUZZ_SECONDS) $(TARGETS)

test-fuzz: fuzz-program
	@tests/fuzz/run $(BUILD)/fuzz seeded $(TARGETS)

THREADED := BUILD=$(BUILD)/threads CUDA=no MPI=no CFLAGS='-O1 -g1 -fsanitize=thread'
THREADED_TESTS := $(patsubst %,tests/pipeline/test_%.py, \
    run determinism cadence mexma sinks sinks_wandb prepare prepare_pairs) \
    tests/pipeline/test_machines.py::test_each_role_has_a_machine_of_its_own_and_only_its_own_data \
    tests/pipeline/test_protocol.py::test_a_loader_in_another_language_trains_the_same_weights
# These add only arithmetic, which TSan makes too slow.
THREADED_TESTS += -k 'not (and_a_preset or killed_processes_change or learns_to_find)'
RACES = $(abspath $(BUILD))/threads/races

# The supervisor restarts a process that fails, so the reports go to files and decide the result.
test-threads:
	@make/setup build test
	@$(SUBMAKE) all $(THREADED) >/dev/null
	@rm -rf '$(RACES)' && mkdir '$(RACES)'
	@MILLRACE='$(abspath $(BUILD))/threads/bin/millrace' \
	    TSAN_OPTIONS="log_path='$(RACES)/race' suppressions='$(CURDIR)/tests/threads.supp' atexit_sleep_ms=0" \
	    $$(make/setup --python) -m pytest --numprocesses 2 $(THREADED_TESTS); \
	    status=$$? && ! grep -rh '' '$(RACES)' && exit $$status
