# The parsers under libFuzzer.

.PHONY: fuzz test-fuzz fuzz-program

FUZZER := tests/fuzz/fuzzer
FUZZED := BUILD=$(BUILD)/fuzz CUDA=no MPI=no CC=clang CXX=clang++ \
    CFLAGS='-O1 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined \
    -fno-sanitize-recover=all'
FUZZ_SECONDS ?= 60

$(BUILD)/$(FUZZER): $(patsubst %.c,$(BUILD)/objects/%.o,$(wildcard tests/fuzz/*.c)) \
    $(addprefix $(BUILD)/objects/,evaluator/vectors.o trainer/checkpoint/scores.o trainer/intervals.o \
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
