/* The reference back end: each operation as its definition, on one thread, summing in float64.
 * It exists to be read and to be compared with. */
#pragma once

#include "kernels/device.h"

Device *reference_open(const DeviceRequest *request, const char **why);

void reference_embed_forward(Device *device, const EmbedForward *op);
void reference_embed_backward(Device *device, const EmbedBackward *op);
void reference_linear_forward(Device *device, const LinearForward *op);
void reference_linear_backward(Device *device, const LinearBackward *op);
void reference_norm_forward(Device *device, const NormForward *op);
void reference_norm_backward(Device *device, const NormBackward *op);
void reference_mix(Device *device, const Mix *op);
void reference_tanh_forward(Device *device, const TanhForward *op);
void reference_tanh_backward(Device *device, const TanhBackward *op);
void reference_attention_forward(Device *device, const Attention *op);
void reference_attention_backward(Device *device, const AttentionBackward *op);
void reference_attention_decode(Device *device, const AttentionDecode *op);
void reference_cross_entropy(Device *device, const CrossEntropy *op);
void reference_sentence_loss(Device *device, const SentenceLoss *op);
void reference_step_decide(Device *device, const StepDecide *op);
void reference_adamw(Device *device, const AdamW *op);
void reference_muon(Device *device, const Muon *op);
