# Benchmarks. TEXT, CHATS, TATOEBA and FLORES name real data, and CASES picks a benchmark's cases.

BENCHES := steps inference gpt chat mexma encoders mining ranks scaling pipeline data
.PHONY: bench bench-programs bench-products $(BENCHES:%=bench-%)
bench: $(BENCHES:%=bench-%)

BENCH_PROGRAMS := $(ISAS:%=$(BUILD)/tests/bench/peak.%) $(BUILD)/tests/bench/slow_reads.so
BENCH_SCRIPT_gpt := time_to_loss
BENCH_PYTHON_mining := $$(tests/support/python-environment tests/bench/requirements.txt)/bin/python
BENCH_FLAGS_steps = --device $(or $(DEVICE),$(if $(GPU_ARCHS),cuda,cpu))
BENCH_FLAGS_chat = $(if $(CHATS),--chats "$$CHATS")
BENCH_FLAGS_inference = $(if $(FLORES),--flores "$$FLORES")

bench-programs:
	@make/setup build peers demo catalogues
	@$(SUBMAKE) all $(BENCH_PROGRAMS) $(if $(GPU_ARCHS),,CUDA=no)

$(BENCHES:%=bench-%): bench-%: bench-programs
	@python=$(or $(BENCH_PYTHON_$*),$(PEER_PYTHON)) && \
	    PYTHONPATH=tests/parity/models "$$python" -u \
	    tests/bench/$(or $(BENCH_SCRIPT_$*),$*).py $(BENCH_FLAGS_$*) $(if $(TEXT),--text "$$TEXT") \
	    $(if $(TATOEBA),--tatoeba "$$TATOEBA") $(CASES)

bench-products:
	@make/setup build blas
	@$(SUBMAKE) $(BUILD)/tests/bench/products
	@OMP_NUM_THREADS=1 $(BUILD)/tests/bench/products

$(BUILD)/tests/bench/products: $(BUILD)/objects/tests/bench/products.o $(BUILD)/objects/kernels.a
	@mkdir -p $(@D)
	@$(LINK) -o $@ $^ -ldnnl -lopenblas -ldl -lm

$(BUILD)/tests/bench/peak.%: $(BUILD)/objects/tests/bench/peak.%.o $(ARCHIVES)
	@mkdir -p $(@D)
	@$(LINK) -o $@ $^ $(LIBRARIES)

$(BUILD)/tests/bench/slow_reads.so: tests/bench/slow_reads.c
	@mkdir -p $(@D)
	@$(CC) $(LANGUAGE) $(CFLAGS) -shared -fPIC -o $@ $< -ldl
