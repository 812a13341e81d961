/* Attention over sentences of every length from 5 to 50, at head sizes 64 and 128, for the emulator
 * to count. Prints the multiplications of one matmul that no tile could spare. */
#include "common/nn/arena.h"
#include "kernels/device.h"

#include <inttypes.h>
#include <stdio.h>

enum { SHORTEST = 5, LONGEST = 50, COUNT = LONGEST - SHORTEST + 1, TENSOR_BYTES = 1 << 20 };

int main(void) {
    const char *why = "";
    Device *device = device_open(&(DeviceRequest){.name = "cuda", .unchecked = true}, &why);
    if (!device) return 1;
    int32_t offsets[COUNT + 1] = {0};
    int64_t pairs = 0, needed = 0;
    for (int i = 0; i < COUNT; i++) {
        offsets[i + 1] = offsets[i] + SHORTEST + i;
        pairs += (int64_t)(SHORTEST + i) * (SHORTEST + i);
    }
    void *tensors[6];
    for (size_t i = 0; i < LENGTH(tensors); i++)
        tensors[i] = device->ops->allocate(device, TENSOR_BYTES);
    device->ops->upload(device, QUEUE_COMPUTE, tensors[0], offsets, sizeof offsets);
    for (int64_t size = 64; size <= 128; size *= 2) {
        const Attention op = {.rows = offsets[COUNT],
                              .sequences = COUNT,
                              .longest = LONGEST,
                              .heads = 1,
                              .kv_heads = 1,
                              .head_size = size,
                              .offsets = tensors[0],
                              .q = tensors[1],
                              .k = element_at(device, tensors[1], size),
                              .v = element_at(device, tensors[1], 2 * size),
                              .q_stride = 3 * size,
                              .kv_stride = 3 * size,
                              .out = tensors[2],
                              .log_sum_exp = tensors[3]};
        const AttentionBackward backward = {.forward = op,
                                            .d_out = op.out,
                                            .d_q = tensors[4],
                                            .d_k = element_at(device, tensors[4], size),
                                            .d_v = element_at(device, tensors[4], 2 * size),
                                            .scratch = tensors[5]};
        device->ops->attention_forward(device, &op);
        device->ops->attention_backward(device, &backward);
        needed += pairs * size;
    }
    const bool failed = device->ops->finish(device) != NULL;
    for (size_t i = 0; i < LENGTH(tensors); i++)
        device->ops->release(device, tensors[i], TENSOR_BYTES);
    device_close(device);
    printf("%" PRId64 "\n", needed);
    return failed;
}
