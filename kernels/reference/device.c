#include "kernels/host_ops.h"
#include "kernels/reference/reference.h"

static void reference_close(Device *device) {
    (void)device;
}

static const Ops ops = {
    HOST_OPS,
    .close = reference_close,
    .embed_forward = reference_embed_forward,
    .embed_backward = reference_embed_backward,
    .linear_forward = reference_linear_forward,
    .linear_backward = reference_linear_backward,
    .norm_forward = reference_norm_forward,
    .norm_backward = reference_norm_backward,
    .mix = reference_mix,
    .tanh_forward = reference_tanh_forward,
    .tanh_backward = reference_tanh_backward,
    .attention_forward = reference_attention_forward,
    .attention_backward = reference_attention_backward,
    .attention_decode = reference_attention_decode,
    .cross_entropy = reference_cross_entropy,
    .sentence_loss = reference_sentence_loss,
    .step_decide = reference_step_decide,
    .adamw = reference_adamw,
    .muon = reference_muon,
};

Device *reference_open(const DeviceRequest *request, const char **why) {
    (void)request;
    (void)why;
    static Device stateless = {&ops, "reference", HOST_PRECISION, .threads = 1};
    return &stateless;
}
