# The GPU kit: one archive that checks and times a card on a bare machine.

.PHONY: gpu-kit gpu-kit-built test-kit

KIT := $(BUILD)/millrace-gpu-kit.tar.xz
# The kit is for every card. Where this machine's own narrows the usual build, it has a tree apart.
KIT_BUILD := $(BUILD)$(and $(GPU_ARCHS),$(filter file,$(origin CUDA_ARCHS)),/kit)

gpu-kit:
	@make/setup build demo kit
	@$(SUBMAKE) gpu-kit-built BUILD=$(KIT_BUILD) KIT=$(KIT) GPU_ARCHS= MPI=no

# The shared libarchive needs libxml2 and with it ICU's tables, which alone are 7 MB packed. So the
# kit's programs are linked again, with only the parts of libarchive that they call.
KIT_PROGRAMS := $(PROGRAMS:$(BUILD)/%=$(BUILD)/for-kit/%)
$(KIT_PROGRAMS): LIBRARIES := $(patsubst -larchive,-l:libarchive.a -lzstd -llzma -lbz2 -lz,$(LIBRARIES))

gpu-kit-built: all $(KIT_PROGRAMS)
	@make/packaging/kit $(KIT) '$(if $(BUILT_LIBRARY),$(CUDA_ARCHS))' '$(CUDA_HOME)' $(BUILD) $(INSTALLED)

test-kit: gpu-kit
	@make/setup peers
	@python=$(PEER_PYTHON) && MILLRACE_KIT='$(abspath $(KIT))' "$$python" -m pytest tests/kit
