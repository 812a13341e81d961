#include "kernels/plain.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const FastKernel fast_kernels[FAST_KERNELS] = {
    {PLAIN_PRODUCTS, "products", "cuBLASLt", "much slower plain kernels are used"},
    {PLAIN_NORMS, "norms", "the fused norm", "a slower one is used"},
    {PLAIN_LOSS, "loss", "the single-pass cross-entropy", "a slower one is used"},
    {PLAIN_ATTENTION, "attention", "flash attention", "much slower plain kernels are used"},
    {PLAIN_WGMMA, "wgmma", "wgmma attention", "the slower kernels for sm_80 are used"},
    {PLAIN_GRAPHS, "graphs", "a CUDA graph", "kernels are launched one by one"},
};

const char *plain_setting(void) {
    const char *names = getenv("MILLRACE_CUDA_PLAIN");
    return names && *names ? names : NULL;
}

static unsigned bit_named(const char *name, size_t length) {
    for (const FastKernel *k = fast_kernels; k < fast_kernels + FAST_KERNELS; k++)
        if (strlen(k->name) == length && strncmp(k->name, name, length) == 0) return k->bit;
    return 0;
}

bool plain_parse(const char *names, unsigned *plain) {
    *plain = 0;
    if (strcmp(names, "none") == 0) return true;
    for (names += strspn(names, ", "); *names; names += strspn(names, ", ")) {
        const size_t length = strcspn(names, ", ");
        const unsigned bit = bit_named(names, length);
        if (!bit) return false;
        *plain |= bit;
        names += length;
    }
    return true;
}

PlainLabel plain_label(unsigned plain) {
    PlainLabel label = {.text = ""};
    for (const FastKernel *k = fast_kernels; k < fast_kernels + FAST_KERNELS; k++) {
        const size_t used = strlen(label.text);
        if (plain & k->bit)
            snprintf(label.text + used, sizeof label.text - used, ", plain %s", k->name);
    }
    return label;
}

unsigned plain_labelled(const char *text) {
    unsigned plain = 0;
    for (const FastKernel *k = fast_kernels; k < fast_kernels + FAST_KERNELS; k++)
        if (strstr(text, plain_label(k->bit).text)) plain |= k->bit;
    return plain;
}
