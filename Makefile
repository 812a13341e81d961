# `make` builds build/bin/millrace; `make help` lists the other targets.

VERSION := 0.1.0
BUILD ?= build
PREFIX ?= /usr/local
CFLAGS ?= -O2 -g

MAKEFLAGS += --no-builtin-rules --no-print-directory
.DELETE_ON_ERROR:
.SECONDARY:

.PHONY: all help clean install demo
all:

include make/build.mk
include make/cuda.mk
include make/checks.mk
include make/logger.mk

help:
	@echo "make              build $(BUILD)/bin/millrace"
	@echo "make demo         install what is missing, then train on real text (or TEXT=my.txt)"
	@echo "make test         unit and end-to-end tests, plain and under ASan and UBSan"
	@echo "make test-cuda    the CUDA back end under the emulator, and on a GPU if there is one"
	@echo "make selftest     check and time the device, with only a compiler and the toolkit"
	@echo "make test-peers   checks against PyTorch and transformers"
	@echo "make bench        the pipeline beside PyTorch; bench-products: beside BLAS libraries"
	@echo "make lint         formatting, linters and strict warnings; format: rewrite in place"
	@echo "make install      into PREFIX ($(PREFIX)), under DESTDIR"

# Set-up and build are separate calls of make, since the build asks pkg-config as it starts.
demo:
	@make/setup build $(if $(TEXT),,demo)
	@$(SUBMAKE) all $(if $(GPU_ARCHS),,CUDA=no)
	@pipelines/demo $(BUILD)/bin/millrace "$$TEXT"

install: all
	install -D -m 755 -t "$(DESTDIR)$(PREFIX)/bin" $(BUILD)/bin/millrace
	install -D -m 755 -t "$(DESTDIR)$(PREFIX)/libexec/millrace" $(PROGRAMS) $(SELFTEST) \
	    $(BUILT_LIBRARY)
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/millrace" pipelines/*.yaml

clean:
	rm -rf $(BUILD)
