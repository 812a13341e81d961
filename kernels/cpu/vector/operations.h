/* The operations of one instruction set. */
#pragma once

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/vector/simd.h"

extern const Ops ISA(cpu_ops);

void ISA(embed_forward)(Device *device, const EmbedForward *op);
void ISA(embed_backward)(Device *device, const EmbedBackward *op);
void ISA(linear_forward)(Device *device, const LinearForward *op);
void ISA(linear_backward)(Device *device, const LinearBackward *op);
void ISA(norm_forward)(Device *device, const NormForward *op);
void ISA(norm_backward)(Device *device, const NormBackward *op);
void ISA(mix)(Device *device, const Mix *op);
void ISA(tanh_forward)(Device *device, const TanhForward *op);
void ISA(tanh_backward)(Device *device, const TanhBackward *op);
void ISA(attention_forward)(Device *device, const Attention *op);
void ISA(attention_backward)(Device *device, const AttentionBackward *op);
void ISA(attention_decode)(Device *device, const AttentionDecode *op);
void ISA(cross_entropy)(Device *device, const CrossEntropy *op);
void ISA(sentence_loss)(Device *device, const SentenceLoss *op);
void ISA(step_decide)(Device *device, const StepDecide *op);
void ISA(adamw)(Device *device, const AdamW *op);
void ISA(muon)(Device *device, const Muon *op);
