#include "kernels/cpu/cpu.h"

#include "kernels/cpu/cores.h"
#include "kernels/host_ops.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *name;
    const Ops *ops;
} Isa;

enum { MAX_ISAS = 3 };

extern const Ops cpu_ops_avx512, cpu_ops_avx2, cpu_ops_baseline;

static int supported_isas(Isa isas[MAX_ISAS]) {
    int count = 0;
#ifdef __x86_64__
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (avx2 && __builtin_cpu_supports("avx512f")) isas[count++] = (Isa){"avx512", &cpu_ops_avx512};
    if (avx2) isas[count++] = (Isa){"avx2", &cpu_ops_avx2};
#endif
    isas[count++] = (Isa){"baseline", &cpu_ops_baseline};
    return count;
}

const char *cpu_isa(int index) {
    Isa isas[MAX_ISAS];
    return index < supported_isas(isas) ? isas[index].name : NULL;
}

Device *cpu_open(const DeviceRequest *request, const char **why) {
    Isa isas[MAX_ISAS];
    int count = supported_isas(isas), chosen = 0;
    const char *wanted = request->isa ? request->isa : getenv("MILLRACE_CPU_ISA");
    while (wanted && *wanted && chosen < count && strcmp(isas[chosen].name, wanted) != 0) chosen++;
    if (chosen == count) {
        *why = "MILLRACE_CPU_ISA must be one of avx512, avx2 and baseline that this processor has";
        return NULL;
    }

    *why = "cannot start the CPU's threads; try a lower run.threads";
    Cpu *cpu = calloc(1, sizeof *cpu);
    if (!cpu) return NULL;
    const int share = cores_available() / (request->sharers > 1 ? request->sharers : 1);
    const int threads = request->threads > 0 ? request->threads : share > 1 ? share : 1;
    cpu->device = (Device){isas[chosen].ops, HOST_PRECISION, .threads = threads};
    snprintf(cpu->device.name, sizeof cpu->device.name, "cpu %s", isas[chosen].name);
    cpu->pool = pool_create(threads, CPU_SCRATCH);
    cpu->partials = aligned_alloc(64, CPU_PARTIALS * sizeof(float));
    if (cpu->pool && cpu->partials) return &cpu->device;
    cpu_close(&cpu->device);
    return NULL;
}

void cpu_close(Device *device) {
    Cpu *cpu = (Cpu *)device;
    pool_destroy(cpu->pool);
    free(cpu->partials);
    free(cpu);
}
