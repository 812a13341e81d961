# The CUDA back end, its emulator, and selftest.

NVCC ?= $(shell command -v nvcc || command -v /usr/local/cuda/bin/nvcc)
GPU_ARCHS := $(sort $(subst .,,$(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep -E '^[0-9.]+$$')))
ALL_ARCHS := 75 80 90 100 120

# This machine's GPUs, or else all that this nvcc knows. CUDA=no leaves the back end out.
CUDA ?= $(if $(NVCC),yes,no)
KNOWN_ARCHS := $(subst compute_,,$(if $(NVCC),$(shell $(NVCC) --list-gpu-arch)))
CUDA_ARCHS ?= $(or $(filter $(KNOWN_ARCHS),$(GPU_ARCHS)),$(filter $(KNOWN_ARCHS),$(ALL_ARCHS)))
BUILT_ARCHS := $(shell cat $(BUILD)/objects/archs 2>/dev/null)
# Each architecture takes nvcc a minute. Where nothing chooses them, the tests keep those that are
# already built, or else take Hopper, for which every kernel is compiled.
ifeq ($(GPU_ARCHS)$(origin CUDA_ARCHS),file)
TEST_ARCHS = CUDA_ARCHS='$(or $(BUILT_ARCHS),$(filter 90,$(KNOWN_ARCHS)),$(CUDA_ARCHS))'
endif
CUDA_HOME ?= $(abspath $(dir $(NVCC))..)

CUDA_SOURCES := $(wildcard kernels/cuda/*.cu)
CUDA_LIBRARY := $(BUILD)/libexec/millrace/libmillrace-cuda.so
SELFTEST := $(BUILD)/libexec/millrace/millrace-selftest
BUILT_LIBRARY := $(if $(filter yes,$(CUDA)),$(CUDA_LIBRARY))

.PHONY: selftest test-cuda test-cuda-plain test-cuda-sanitized cuda-test-tools cuda-traffic \
    emulator-programs FORCE
all: $(SELFTEST) $(BUILT_LIBRARY)

# Needs none of the product's libraries: the two files that it leaves can go to another machine.
selftest: $(SELFTEST) $(BUILT_LIBRARY)
	@$(SELFTEST)

$(SELFTEST): $(BARE_OBJECTS) $(BUILD)/objects/trainer/selftest/main.o $(BUILD)/objects/kernels.a
	@echo "link $@" && mkdir -p $(@D)
	@$(LINK) -o $@ $^ -ldl -lm

# wgmma needs sm_90a, which runs on Hopper alone. The newest architecture also leaves PTX, which the
# driver compiles for later cards.
ARCHS = $(patsubst %a,%,$(CUDA_ARCHS))
NEWEST_ARCH = $(lastword $(shell printf '%s\n' $(ARCHS) | sort -n))
GENCODE = $(foreach a,$(patsubst 90,90a,$(ARCHS)),-gencode arch=compute_$a,code=sm_$a) \
          -gencode arch=compute_$(NEWEST_ARCH),code=compute_$(NEWEST_ARCH)
NVCC_FLAGS = -std=c++17 -O3 -lineinfo --threads 0 -I. -DMILLRACE_VERSION='"$(VERSION)"' $(GENCODE) \
             -Xcompiler -fPIC,-fvisibility=hidden -Xptxas -v

$(BUILD)/objects/archs: FORCE
	@mkdir -p $(@D) && echo '$(CUDA_ARCHS)' | cmp -s - $@ || echo '$(CUDA_ARCHS)' >$@

# ptxas reports registers and spills, which a test reads.
$(BUILD)/objects/%.cu.o: %.cu $(BUILD)/objects/archs Makefile make/cuda.mk
	@echo "compile $< (sm $(CUDA_ARCHS))" && mkdir -p $(@D)
	@$(NVCC) $(NVCC_FLAGS) -MMD -MP -c -o $@ $< 2>$@.log || { cat $@.log >&2 && false; }

$(CUDA_LIBRARY): $(CUDA_SOURCES:%=$(BUILD)/objects/%.o)
	@echo "link $@" && mkdir -p $(@D)
	@$(NVCC) -shared $(GENCODE) -o $@ $^ -lcublasLt -Xlinker -rpath=$(CUDA_HOME)/lib64

# The same sources under g++. The emulator's hardware.cuh comes first on the include path.
EMULATOR := $(BUILD)/tests/libmillrace-emulator.so
TRACING_EMULATOR := $(BUILD)/tests/libmillrace-tracing-emulator.so
EMULATED_LANGUAGE = -x c++ -std=c++17 -Itests/cuda/emulator -I. -isystem $(CUDA_HOME)/include \
                    -DMILLRACE_VERSION='"$(VERSION)"' -fno-strict-aliasing -fno-math-errno
EMULATED_WARNINGS ?= -Wall -Wextra -Wno-missing-field-initializers
emulated = $(patsubst %,$(BUILD)/objects/emulated/%.o,$1)
EMULATOR_CORE := $(call emulated,$(wildcard tests/cuda/emulator/*.cc) kernels/precision.c)

$(BUILD)/objects/emulated/%.c.o: %.c Makefile make/cuda.mk
	@mkdir -p $(@D) && $(COMPILE) -fPIC -c -o $@ $<

# Each of the kernels' loads and stores then calls the emulator, which counts bytes. TSan's own
# library is never linked, and the flag cannot go with another sanitizer.
SANITIZING := $(findstring -fsanitize,$(CFLAGS))
TRACED := $(filter-out %/device.cu kernels/cuda/nccl%,$(CUDA_SOURCES)) tests/cuda/planted.cu
$(call emulated,$(TRACED)): COUNTED = $(if $(SANITIZING),, \
    -fsanitize=thread --param tsan-instrument-func-entry-exit=0)

# Each of those calls reads a thread-local flag, which would otherwise take a second call.
$(call emulated,tests/cuda/emulator/trace.cc): COUNTED = -ftls-model=initial-exec

$(call emulated,tests/cuda/emulator/product.cc): override CFLAGS += -O3 -fno-sanitize=all

COMPILE_EMULATED = $(CXX) $(EMULATED_LANGUAGE) $(EMULATED_WARNINGS) $(filter-out -g,$(CFLAGS)) -g1 \
                   -fPIC $(COUNTED) -fvisibility=hidden -MMD -MP

$(BUILD)/objects/emulated/%.o: % Makefile make/cuda.mk
	@echo "compile $< (emulated)" && mkdir -p $(@D)
	@$(COMPILE_EMULATED) -c -o $@ $<

# Every start-up check runs these plain kernels, which the calls for the count slow several times
# over. So only the library for traces has those calls in them. They get -O2 even under sanitizers.
UNCOUNTED := $(addprefix kernels/cuda/,matmul.cu plain_attention.cu plain_norm.cu)
$(BUILD)/objects/uncounted/%.o: % Makefile make/cuda.mk
	@echo "compile $< (emulated, uncounted)" && mkdir -p $(@D)
	@$(COMPILE_EMULATED) -O2 -c -o $@ $<

$(TRACING_EMULATOR): $(call emulated,$(CUDA_SOURCES))
$(EMULATOR): $(UNCOUNTED:%=$(BUILD)/objects/uncounted/%.o) \
    $(call emulated,$(filter-out $(UNCOUNTED),$(CUDA_SOURCES)))
$(EMULATOR) $(TRACING_EMULATOR): $(EMULATOR_CORE)
	@echo "link $@" && mkdir -p $(@D)
	@$(CXX) $(CFLAGS) -pthread -shared -Wl,-Bsymbolic,-z,defs -o $@ $^

$(BUILD)/tests/planted: $(call emulated,tests/cuda/planted.cu) $(EMULATOR_CORE)
	@mkdir -p $(@D) && $(CXX) $(CFLAGS) -pthread -o $@ $^

DRIVERS := $(addprefix $(BUILD)/tests/,collectives large many_pairs one_step sentences)
$(DRIVERS): $(BUILD)/tests/%: $(BUILD)/objects/tests/cuda/%.o $(BARE_OBJECTS) $(BUILD)/objects/kernels.a
	@mkdir -p $(@D) && $(LINK) -o $@ $^ -ldl -lm

emulator-programs: $(BUILD)/bin/millrace $(EMULATOR) $(SELFTEST) $(BUILD)/tests/planted $(DRIVERS) \
    $(if $(SANITIZING),,$(TRACING_EMULATOR))

cuda-traffic:
	@make/setup build test
	@$(SUBMAKE) $(TRACING_EMULATOR) $(BUILD)/tests/one_step
	@PYTHONPATH=tests/support $$(make/setup --python) tests/cuda/memory_traffic.py $(or $(WORKLOAD),gpt2)

# A real GPU is shared by the workers, so there are few.
CUDA_WORKERS := 3

# `make test` runs the first half. The second needs the emulator compiled again, under ASan and UBSan.
test-cuda: test-cuda-plain
	@$(MAKE) test-cuda-sanitized

cuda-test-tools:
	@test -n "$(NVCC)" || { echo "make test-cuda needs the CUDA toolkit's nvcc" >&2 && false; }
	@make/setup build test

test-cuda-plain: cuda-test-tools
	@$(SUBMAKE) all emulator-programs $(BUILD)/tests/unit/test_mexma CUDA=yes $(TEST_ARCHS)
	@$(PYTEST) --numprocesses $(CUDA_WORKERS) tests/cuda -m 'not sanitized_emulator'

test-cuda-sanitized: cuda-test-tools
	@$(SUBMAKE) emulator-programs $(SANITIZED)
	@$(PYTEST) --numprocesses $(CUDA_WORKERS) tests/cuda -m sanitized_emulator
