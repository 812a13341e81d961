/* Operations on tensors of more than 2^31 elements, checked at their far end. Under the emulator
 * the memory is sparse and only a launch's last blocks run; a GPU runs them all. */
#include "kernels/device.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* GPT-2's logits for a batch of 64 x 1024. */
enum { ROWS = 65536, VOCAB = 50257, STRIDE = 50304 };
static const int64_t last = (int64_t)(ROWS - 1) * STRIDE;

static Device *device;

static void *take(int64_t bytes) {
    void *memory = device->ops->allocate(device, (size_t)bytes);
    if (!memory) exit(77);
    return memory;
}

static void put(void *tensor, int64_t byte, const void *value, size_t size) {
    device->ops->upload(device, QUEUE_COMPUTE, (char *)tensor + byte, value, size);
    device->ops->finish(device);
}

static void put_value(Precision type, void *tensor, int64_t index, float value) {
    float rounded;
    precision_from_float(type, &rounded, &value, 1);
    put(tensor, index * (int64_t)precision_size(type), &rounded, precision_size(type));
}

static void expect(const char *what, Precision type, const void *tensor, int64_t index,
                   double expected) {
    float rounded, value;
    device->ops->download(device, QUEUE_COMPUTE, &rounded,
                          (const char *)tensor + index * (int64_t)precision_size(type),
                          precision_size(type));
    const char *fault = device->ops->finish(device);
    precision_to_float(type, &value, &rounded, 1);
    printf("%s: %g, expected %g %s\n", what, value, expected, fault ? fault : "");
    if (fault || !(fabs(value / expected - 1) < 1e-2)) exit(1);
}

static void check_loss(void *logits, int32_t *ids) {
    const Precision type = device->precision;
    float *losses = take(ROWS * sizeof *losses);
    StepState *state = take(sizeof *state);
    put(state, 0, &(StepState){.loss_scale = 1}, sizeof *state);
    put(ids, (ROWS - 1) * sizeof *ids, &(int32_t){VOCAB - 1}, sizeof *ids);
    put_value(type, logits, last + VOCAB - 1, 10);
    device->ops->cross_entropy(device, &(CrossEntropy){.rows = ROWS,
                                                       .classes = VOCAB,
                                                       .stride = STRIDE,
                                                       .targets = ids,
                                                       .weight = 1,
                                                       .state = state,
                                                       .logits = logits,
                                                       .losses = losses});
    double share = exp(10) / (exp(10) + VOCAB - 1);
    expect("loss", PRECISION_FP32, losses, ROWS - 1, -log(share));
    expect("its gradient", type, logits, last + VOCAB - 1, share - 1);
}

static void check_norm(void *tensor) {
    float *ones = take(STRIDE * sizeof *ones), *statistics = take(ROWS * sizeof(float[2]));
    void *sum = take((last + STRIDE) * 2), *out = take((last + STRIDE) * 2);
    put_value(PRECISION_FP32, ones, STRIDE - 1, 1);
    put_value(device->precision, tensor, last + STRIDE - 1, 4096);
    device->ops->norm_forward(device, &(NormForward){.rows = ROWS,
                                                     .width = STRIDE,
                                                     .epsilon = 1e-5F,
                                                     .dropout = {0},
                                                     .residual = NULL,
                                                     .branch = tensor,
                                                     .gain = ones,
                                                     .bias = ones,
                                                     .sum = sum,
                                                     .out = out,
                                                     .statistics = statistics});
    expect("LayerNorm", device->precision, out, last + STRIDE - 1, sqrt(STRIDE - 1) + 1);
    device->ops->release(device, sum, 0);
    device->ops->release(device, out, 0);
}

/* A table of 2^24 x 136, whose last row lies past 2^31. */
static void check_embedding(void *out, int32_t *ids) {
    const int64_t id = (1 << 24) - 1, width = 136, at = id * width + width - 1;
    float *table = take((at + 1) * 4);
    put(ids, 0, &(int32_t){(int32_t)id}, sizeof *ids);
    put_value(PRECISION_FP32, table, at, 3);
    device->ops->embed_forward(device, &(EmbedForward){.rows = 1,
                                                       .width = width,
                                                       .tokens = ids,
                                                       .positions = ids,
                                                       .token_table = table,
                                                       .position_table = table,
                                                       .out = out});
    expect("embedding", device->precision, out, width - 1, 6);
    int32_t *first = take(sizeof *first);
    float *positions = take(width * 4);
    device->ops->embed_backward(device, &(EmbedBackward){.rows = 1,
                                                         .width = width,
                                                         .tokens = ids,
                                                         .positions = first,
                                                         .d_out = out,
                                                         .d_token_table = table,
                                                         .d_position_table = positions});
    expect("its gradient", PRECISION_FP32, table, at, 9);
    device->ops->cast(device, &(Cast){.count = at + 1, .from = table, .to = out});
    expect("cast", device->precision, out, at, 9);
    device->ops->release(device, table, 0);
}

/* A last sequence, past 2^31 elements of qkv. Equal keys give the mean of the values. */
static void check_attention(void *qkv, int64_t head_size, int32_t length) {
    const int64_t rows = 1 + ((INT64_C(1) << 31) + 999) / (3 * head_size) + length;
    int32_t *offsets = take(sizeof(int32_t[2]));
    void *out = take(rows * head_size * 2);
    float *log_sum_exp = take(rows * 4);
    put(offsets, 0, (int32_t[]){(int32_t)rows - length, (int32_t)rows}, sizeof(int32_t[2]));
    put_value(device->precision, qkv, rows * 3 * head_size - 1, 6);
    const uint16_t *q = qkv;
    device->ops->attention_forward(device, &(Attention){.rows = rows,
                                                        .sequences = 1,
                                                        .longest = length,
                                                        .heads = 1,
                                                        .kv_heads = 1,
                                                        .head_size = head_size,
                                                        .offsets = offsets,
                                                        .causal = true,
                                                        .q = q,
                                                        .k = q + head_size,
                                                        .v = q + 2 * head_size,
                                                        .q_stride = 3 * head_size,
                                                        .kv_stride = 3 * head_size,
                                                        .out = out,
                                                        .log_sum_exp = log_sum_exp});
    expect("attention", device->precision, out, rows * head_size - 1, 6.0 / length);
    put_value(device->precision, qkv, rows * 3 * head_size - 1, 0);
    device->ops->release(device, out, 0);
}

/* Exit 77: the device has too little memory. */
int main(void) {
    const char *why = "";
    device = device_open(&(DeviceRequest){.name = "cuda", .unchecked = true}, &why);
    if (!device) {
        puts(why);
        return 1;
    }
    void *tensor = take((last + STRIDE) * 2);
    int32_t *ids = take(ROWS * sizeof *ids);
    check_attention(tensor, 64, 2);
    check_attention(tensor, 64, 64);
    check_attention(tensor, 24, 2);
    check_loss(tensor, ids);
    check_norm(tensor);
    check_embedding(tensor, ids);
    device_close(device);
    return 0;
}
