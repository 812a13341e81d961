# What the logger's sinks add to the build and the checks.

GENERATED := $(BUILD)/generated
LANGUAGE += -isystem $(GENERATED)

PROTOS := logger/tensorboard logger/wandb/record
REPORT_ASSETS := $(addprefix logger/report/,page.html page.css chart.js ranking.js page.js)

$(GENERATED)/%.pb-c.c $(GENERATED)/%.pb-c.h: %.proto | libraries
	@echo "generate $<" && mkdir -p $(GENERATED)
	@$(PROTOC) --c_out=$(GENERATED) $<

# Each file becomes a string, such as report_page_css.
$(GENERATED)/report_assets.c: $(REPORT_ASSETS) make/logger.mk
	@echo "generate $@" && mkdir -p $(@D)
	@for file in $(REPORT_ASSETS); do \
	    echo "const char report_$$(basename $$file | tr . _)[] = {" && \
	    od -An -v -to1 $$file | sed "s/ \([0-7]*\)/'\\\\\1',/g" && echo "0};" || exit; \
	done >$@

$(GENERATED)/%.o: $(GENERATED)/%.c
	@$(CC) $(LANGUAGE) $(CPPFLAGS) $(CFLAGS) -c -o $@ $<

$(BUILD)/objects/logger.a: $(PROTOS:%=$(GENERATED)/%.pb-c.o) $(GENERATED)/report_assets.o

$(BUILD)/objects/logger/tensorboard.o tidy/logger/tensorboard.c: $(GENERATED)/logger/tensorboard.pb-c.h
$(BUILD)/objects/logger/wandb/offline.o tidy/logger/wandb/offline.c: \
    $(GENERATED)/logger/wandb/record.pb-c.h

.PHONY: test-sinks bench-logger lint-report format-report
test-peers: test-sinks
bench: bench-logger
lint: lint-report
format: format-report

test-sinks:
	@make/setup build peers browser
	@$(SUBMAKE) all
	@python=$$(tests/support/python-environment tests/parity/sinks/requirements.txt)/bin/python && \
	    "$$python" -m pytest tests/parity/sinks

bench-logger:
	@make/setup build test
	@$(SUBMAKE) all $(if $(GPU_ARCHS),,CUDA=no)
	@PYTHONPATH=tests/support $$(make/setup --python) tests/bench/logger.py

FORMAT_SCRIPTS := clang-format $(filter %.js,$(REPORT_ASSETS)) \
    --style='{BasedOnStyle: Google, ColumnLimit: 100, JavaScriptQuotes: Leave, \
    ContinuationIndentWidth: 2, AlignAfterOpenBracket: DontAlign, SpacesInContainerLiterals: false}'

lint-report:
	@make/setup lint
	@$(FORMAT_SCRIPTS) --dry-run --Werror

format-report:
	@$(FORMAT_SCRIPTS) -i
