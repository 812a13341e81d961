#include "kernels/host.h"

#include <math.h>
#include <string.h>
#include <sys/mman.h>

void *host_allocate(Device *device, size_t bytes) {
    (void)device;
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return NULL;
    /* Matrix products stride across many pages; huge ones spare the TLB. Only a hint. */
    (void)madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

void host_release(Device *device, void *memory, size_t bytes) {
    (void)device;
    if (memory) munmap(memory, bytes);
}

void host_copy(Device *device, void *to, const void *from, size_t bytes) {
    (void)device;
    memcpy(to, from, bytes);
}

const char *host_finish(Device *device) {
    (void)device;
    return NULL;
}

void host_sum(Device *device, const Sum *op) {
    (void)device;
    double sum = 0;
    for (int64_t i = 0; i < op->count; i++) sum += op->values[i];
    *op->total += op->weight * sum;
}

void host_step_decide(const StepDecide *op, double squares) {
    StepState *state = op->state;
    double norm = sqrt(squares) / state->loss_scale;
    /* The 1e-6 is torch.nn.utils.clip_grad_norm_'s. */
    double clipping = op->clip > 0 ? fmin(1, op->clip / (norm + 1e-6)) : 1;

    state->loss = (float)state->loss_sum;
    state->loss_sum = 0;
    state->gradient_norm = (float)norm;
    state->skipped = !isfinite(state->loss) || !isfinite(state->gradient_norm);
    state->gradient_factor = state->skipped ? 0 : (float)(clipping / state->loss_scale);
    state->updates += !state->skipped;
}
