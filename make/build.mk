# How the product is compiled and linked.

SUBMAKE = $(MAKE) $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))
PKG_CONFIG ?= pkg-config

MSGPACK := $(shell $(PKG_CONFIG) --exists msgpack-c 2>/dev/null && echo msgpack-c || echo msgpack)
# LMDB's own build leaves no file for pkg-config; only distributions add one.
LMDB := $(shell $(PKG_CONFIG) --exists lmdb 2>/dev/null && echo lmdb)
PACKAGES := libzmq $(MSGPACK) yaml-0.1 jansson libxxhash libutf8proc zlib $(LMDB) sentencepiece \
            libcurl libcrypto libpcre2-8 libprotobuf-c libarchive
PACKAGE_FLAGS := $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags $(PACKAGES) 2>/dev/null))
# iconv is in the C library, unless the header is GNU libiconv's, as it is under conda.
ICONV := $(shell $(CC) $(PACKAGE_FLAGS) $(CPPFLAGS) -include iconv.h -E -dM -x c - </dev/null 2>/dev/null | \
           grep -q _LIBICONV_VERSION && echo -liconv)
LIBRARIES := $(shell $(PKG_CONFIG) --libs $(PACKAGES) 2>/dev/null) $(if $(LMDB),,-llmdb) \
             $(ICONV) -lcsv -lstdc++ -ldl -lm
# From protobuf-c 1.5 on, the compiler may be only a plug-in of protoc.
PROTOC := $(if $(shell command -v protoc-c),protoc-c,protoc)

# Without contraction, a multiply-add is fused only where the source says so, on any compiler.
LANGUAGE := -std=c11 -D_GNU_SOURCE -DMILLRACE_VERSION='"$(VERSION)"' -I. $(PACKAGE_FLAGS) \
            -ffp-contract=off -fno-math-errno
WARNINGS ?= -Wall -Wextra -Wno-missing-field-initializers
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -pthread -MMD -MP
LINK = $(CC) $(CFLAGS) $(LDFLAGS) -pthread -Wl,--as-needed
LANGUAGE_CXX := -std=c++17 -I. $(PACKAGE_FLAGS)

ISAS := baseline $(if $(filter x86_64%,$(shell $(CC) -dumpmachine 2>/dev/null)),avx2 avx512)
ISA_FLAGS_avx2 := -mavx2 -mfma
ISA_FLAGS_avx512 := -mavx512f -mfma

ROLES := loader trainer evaluator logger
VECTOR_SOURCES := $(wildcard kernels/cpu/vector/*.c)
PLAIN_SOURCES := $(filter-out $(VECTOR_SOURCES) trainer/distributed/mpi/%,$(shell find kernels common pipelines $(ROLES) -name '*.c'))

# The objects of a folder, without its main.
objects = $(patsubst %.c,$(BUILD)/objects/%.o,$(filter-out %/main.c,$(filter $1/%,$(PLAIN_SOURCES))))
VECTOR_OBJECTS := $(foreach isa,$(ISAS),$(VECTOR_SOURCES:%.c=$(BUILD)/objects/%.$(isa).o))

# What selftest links, besides the kernels. None of it needs a library.
BARE_OBJECTS := $(foreach folder,nn models objectives optim,$(call objects,common/$(folder))) \
    $(call objects,trainer/selftest) $(patsubst %,$(BUILD)/objects/%.o,trainer/optimizer_step \
    $(addprefix common/base/,buffer error memory number options process random))

# Archives, so that each program links only what it calls.
ARCHIVES := $(BUILD)/objects/common.a $(BUILD)/objects/kernels.a
PROGRAMS := $(foreach name,$(ROLES) plan parquet,$(BUILD)/libexec/millrace/millrace-$(name))

SUPERVISOR := $(BUILD)/libexec/millrace/millrace-supervisor
SRUN := $(BUILD)/libexec/millrace/srun

all: $(BUILD)/bin/millrace $(SUPERVISOR) $(SRUN) $(PROGRAMS)

$(SUPERVISOR): pipelines/supervisor
	@install -D -m 755 $< $@

$(SRUN): pipelines/remote/srun
	@install -D -m 755 $< $@

$(BUILD)/bin/millrace: pipelines/millrace Makefile
	@mkdir -p $(@D)
	@sed 's/@VERSION@/$(VERSION)/' $< >$@.new && chmod +x $@.new && mv $@.new $@

define program
$(BUILD)/objects/$2.a: $(call objects,$2)
$(BUILD)/libexec/millrace/millrace-$1 $(BUILD)/for-kit/libexec/millrace/millrace-$1: \
    $(BUILD)/objects/$3/main.o $(BUILD)/objects/$2.a $(ARCHIVES)
endef
$(foreach role,$(ROLES),$(eval $(call program,$(role),$(role),$(role))))
$(eval $(call program,plan,pipelines,pipelines/cli))
$(eval $(call program,parquet,loader,loader/parquet))

$(PROGRAMS) $(PROGRAMS:$(BUILD)/%=$(BUILD)/for-kit/%):
	@echo "link $@" && mkdir -p $(@D)
	@$(LINK) -o $@ $^ $(LIBRARIES)

# SentencePiece has no C interface, so one file gives it one.
PIECES := $(BUILD)/objects/common/tokenizer/sentencepiece.o
$(PIECES): common/tokenizer/sentencepiece.cc Makefile make/build.mk | libraries
	@echo "compile $<" && mkdir -p $(@D)
	@$(CXX) $(LANGUAGE_CXX) $(filter-out %-prototypes -Wpedantic,$(WARNINGS)) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/objects/common.a: $(call objects,common) $(PIECES)
$(BUILD)/objects/kernels.a: $(call objects,kernels) $(VECTOR_OBJECTS)
$(BUILD)/objects/%.a:
	@rm -f $@ && $(AR) qcs $@ $^

$(BUILD)/objects/%.o: %.c Makefile make/build.mk
	@echo "compile $<" && mkdir -p $(@D)
	@$(COMPILE) -c -o $@ $<

define vector_rule
$(BUILD)/objects/%.$1.o: %.c Makefile make/build.mk
	@echo "compile $$< ($1)" && mkdir -p $$(@D)
	@$$(COMPILE) $(ISA_FLAGS_$1) -c -o $$@ $$<
endef
$(foreach isa,$(ISAS),$(eval $(call vector_rule,$(isa))))

$(filter-out $(BARE_OBJECTS),$(foreach folder,common pipelines $(ROLES),$(call objects,$(folder)))): | libraries
$(foreach folder,pipelines/cli loader/parquet $(ROLES),$(BUILD)/objects/$(folder)/main.o): | libraries
.PHONY: libraries
libraries:
	@make/setup --check build

-include $(shell find $(BUILD)/objects -name '*.d' 2>/dev/null)
