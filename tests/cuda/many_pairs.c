/* A contrastive step whose cosines do not fit a GPU's scratch at once. The reference would take too
 * long over it, so the GPU is compared with the CPU. */
#include "kernels/check/case_kinds.h"
#include "kernels/check/check.h"
#include "kernels/device.h"

#include <stdio.h>

int main(void) {
    static const Case step = {
        .name = "2,050 pairs", .run = case_contrastive, .sizes = {5, 410, 9}, .options = MINIMAL};
    const char *why = "";
    Device *cpu = device_open(&(DeviceRequest){.name = "cpu", .threads = 1}, &why);
    Device *gpu = device_open(
        &(DeviceRequest){.name = "cuda", .precision = PRECISION_FP32, .unchecked = true}, &why);
    const CheckResult result = cpu && gpu ? check_against(gpu, &step, cpu) : (CheckResult){0};
    puts(cpu && gpu ? result.text : why);
    device_close(gpu);
    device_close(cpu);
    return !result.passed;
}
