/* The names of the fast GPU kernels. Each has a slower, "plain" kernel that can replace it; users
 * and checkpoints say by these names which are replaced. Strings are static. */
#pragma once

#include "kernels/ops.h"

typedef struct {
    unsigned bit;        /* its PLAIN_ bit */
    const char *name;    /* in MILLRACE_CUDA_PLAIN and in checkpoints */
    const char *title;   /* in a sentence */
    const char *instead; /* what happens without it */
} FastKernel;

/* Each comes after those that it relies on. */
enum { FAST_KERNELS = 6 };
extern const FastKernel fast_kernels[FAST_KERNELS];

/* The value of MILLRACE_CUDA_PLAIN, or NULL where it is unset or empty. */
const char *plain_setting(void);

/* Reads names with commas between them, or "none". False for an unknown name. */
bool plain_parse(const char *names, unsigned *plain);

typedef struct {
    char text[128];
} PlainLabel;

/* Such as ", plain products, plain attention", and empty for 0. */
PlainLabel plain_label(unsigned plain);

/* The bits whose labels are in this text. */
unsigned plain_labelled(const char *text);
