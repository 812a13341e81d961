# Installing and packaging, and the slow checks of both on other systems.

.PHONY: install uninstall dist deb deb-built test-fresh test-arm64

# The build tree has the layout of an installed one, so that recipes are found alike in both.
RECIPES := $(patsubst pipelines/%,$(BUILD)/share/millrace/%, \
    $(filter-out pipelines/demo%,$(wildcard pipelines/*.yaml)) pipelines/slurm.sbatch)
INSTALLED := $(patsubst $(BUILD)/%,%,$(BUILD)/bin/millrace $(PROGRAMS) $(SUPERVISOR) $(SRUN) \
    $(SELFTEST) $(BUILT_LIBRARY) $(MPI_LIBRARY) $(RECIPES))

all: $(RECIPES)

$(BUILD)/share/millrace/%: pipelines/%
	@install -D -m 644 $< $@

# Through the environment, any character may be in these.
install uninstall: export MILLRACE_PREFIX = $(PREFIX)
install uninstall: export MILLRACE_DESTDIR = $(DESTDIR)

install: all
	@make/packaging/install "$$MILLRACE_DESTDIR" "$$MILLRACE_PREFIX" $(BUILD) $(INSTALLED)

uninstall:
	@make/packaging/install "$$MILLRACE_DESTDIR" "$$MILLRACE_PREFIX" --remove

PACKAGE_DIR ?= $(BUILD)

dist:
	@make/setup dist
	@make/packaging/dist "$(PACKAGE_DIR)" millrace-$(VERSION)

deb:
	@make/setup build deb
	@$(SUBMAKE) deb-built

deb-built: all
	@make/packaging/deb "$(PACKAGE_DIR)" $(VERSION) $(BUILD) $(INSTALLED)

test-fresh:
	@make/setup dist fresh
	@tests/portability/fresh $(WAYS)

ARM64_TESTS ?= kernels

test-arm64:
	@make/setup build arm64
	@MAKEFLAGS= tests/portability/arm64 $(BUILD)/arm64 $(ARM64_TESTS)
