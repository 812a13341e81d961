#include "kernels/cpu/cpu.h"

#include "kernels/cpu/cores.h"
#include "kernels/cpu/parallel.h"
#include "kernels/host_ops.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern const Ops cpu_ops_avx512, cpu_ops_avx2, cpu_ops_baseline;

typedef struct {
    const char *name;
    const Ops *ops;
} Isa;

/* The instruction sets that this processor runs, best first, ended by {0}. */
static const Isa *supported_isas(void) {
    static const Isa baseline[] = {{"baseline", &cpu_ops_baseline}, {0}};
#ifdef __x86_64__
    static const Isa x86[] = {
        {"avx512", &cpu_ops_avx512}, {"avx2", &cpu_ops_avx2}, {"baseline", &cpu_ops_baseline}, {0}};
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return __builtin_cpu_supports("avx512f") ? x86 : x86 + 1;
#endif
    return baseline;
}

const char *cpu_isa(int index) {
    const Isa *isa = supported_isas();
    while (isa->name && index-- > 0) isa++;
    return isa->name;
}

static void cpu_close(Device *device) {
    Cpu *cpu = (Cpu *)device;
    pool_destroy(cpu->pool);
    free(cpu->partials);
    free(cpu);
}

Device *cpu_open(const char *isa, int threads, int processes, const char **why) {
    const char *wanted = isa ? isa : getenv("MILLRACE_CPU_ISA");
    const Isa *chosen = supported_isas();
    while (wanted && *wanted && chosen->name && strcmp(chosen->name, wanted) != 0) chosen++;
    *why = "MILLRACE_CPU_ISA must be one of avx512, avx2 and baseline that this processor has";
    if (!chosen->name) return NULL;

    *why = "cannot start the CPU's threads; try a lower run.threads";
    Cpu *cpu = calloc(1, sizeof *cpu);
    if (!cpu) return NULL;
    if (threads < 1) threads = cores_available("") / (processes > 1 ? processes : 1);
    if (threads < 1) threads = 1;
    cpu->ops = *chosen->ops;
    cpu->ops.close = cpu_close;
    cpu->device = (Device){.ops = &cpu->ops, HOST_PRECISION, .threads = threads};
    snprintf(cpu->device.name, sizeof cpu->device.name, "cpu %s", chosen->name);
    cpu->pool = pool_create(threads, CPU_SCRATCH);
    cpu->partials = aligned_alloc(64, CPU_PARTIALS * sizeof(float));
    if (cpu->pool && cpu->partials) return &cpu->device;
    cpu_close(&cpu->device);
    return NULL;
}
