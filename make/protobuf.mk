# The tokenizer's protocol buffers. logger.mk has the rules that generate and compile them.

MODEL_PROTO := $(GENERATED)/common/tokenizer/sentencepiece_model.pb-c

$(BUILD)/objects/common.a: $(MODEL_PROTO).o
$(BUILD)/objects/common/tokenizer/older_files.o tidy/common/tokenizer/older_files.c: \
    $(MODEL_PROTO).h
