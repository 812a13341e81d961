#include "kernels/cpu/vector/operations.h"

#include "kernels/host_ops.h"

const Ops ISA(cpu_ops) = {
    HOST_OPS,
    .close = cpu_close,
    .embed_forward = ISA(embed_forward),
    .embed_backward = ISA(embed_backward),
    .linear_forward = ISA(linear_forward),
    .linear_backward = ISA(linear_backward),
    .norm_forward = ISA(norm_forward),
    .norm_backward = ISA(norm_backward),
    .mix = ISA(mix),
    .tanh_forward = ISA(tanh_forward),
    .tanh_backward = ISA(tanh_backward),
    .attention_forward = ISA(attention_forward),
    .attention_backward = ISA(attention_backward),
    .attention_decode = ISA(attention_decode),
    .cross_entropy = ISA(cross_entropy),
    .sentence_loss = ISA(sentence_loss),
    .step_decide = ISA(step_decide),
    .adamw = ISA(adamw),
    .muon = ISA(muon),
};
