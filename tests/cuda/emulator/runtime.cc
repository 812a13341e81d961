/* The emulated card, its settings, and how the emulator fails. */
#include "tests/cuda/emulator/emulator.h"

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fcntl.h>
#include <map>
#include <string>
#include <sys/file.h>
#include <unistd.h>

namespace emulator {

std::recursive_mutex mutex;
Counts counts;
int chosen_device;
bool faulted;

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("emulator: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _exit(70);
}

long setting(const char *name, long fallback) {
    char variable[64];
    snprintf(variable, sizeof variable, "MILLRACE_EMULATOR_%s", name);
    const char *value = getenv(variable);
    return value ? strtol(value, nullptr, 10) : fallback;
}

FILE *open_output(const char *variable) {
    const char *prefix = getenv(variable);
    return prefix ? fopen((std::string(prefix) + "." + program_invocation_short_name).c_str(), "we")
                  : nullptr;
}

__attribute__((destructor)) static void write_counts() {
    /* The ranks would all write one file. */
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    if (rank && strcmp(rank, "0") != 0) return;
    FILE *file = open_output("MILLRACE_EMULATOR_COUNTS");
    if (!file) return;
    fprintf(
        file,
        R"({"allocations": %ld, "synchronisations": %ld, "pageable_copies": %ld, "launches": %ld, "library_products": %ld, "collectives": %ld, "heuristics": %ld, "graphs": %ld, "graph_launches": %ld})",
        counts.allocations, counts.synchronisations, counts.pageable_copies, counts.launches,
        counts.library_products, counts.collectives, counts.heuristics, counts.graphs,
        counts.graph_launches);
    fclose(file);
}

/* With MILLRACE_EMULATOR_EXCLUSIVE=PREFIX, a context is a lock on the file PREFIX.ORDINAL. Like a
 * context, it is given up only by a reset or by the process's end. */
static std::map<int, int> contexts;

static const char *exclusive_prefix() {
    return getenv("MILLRACE_EMULATOR_EXCLUSIVE");
}

static bool create_context(int device) {
    if (!exclusive_prefix() || contexts.count(device) > 0) return true;
    const std::string path = std::string(exclusive_prefix()) + "." + std::to_string(device);
    const int lock = open(path.c_str(), O_RDWR | O_CREAT, 0600);
    if (lock < 0) fail("cannot open %s", path.c_str());
    if (flock(lock, LOCK_EX | LOCK_NB) != 0) {
        close(lock);
        return false;
    }
    contexts[device] = lock;
    return true;
}

} // namespace emulator

cudaError_t cudaGetDeviceCount(int *count) {
    *count = static_cast<int>(emulator::setting("GPUS", 1));
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    if (device >= emulator::setting("GPUS", 1)) return cudaErrorInvalidDevice;
    emulator::Lock lock(emulator::mutex);
    if (!emulator::create_context(device)) return cudaErrorDevicesUnavailable;
    emulator::chosen_device = device;
    return cudaSuccess;
}

cudaError_t cudaDeviceReset() {
    emulator::Lock lock(emulator::mutex);
    const auto context = emulator::contexts.extract(emulator::chosen_device);
    if (context) close(context.mapped());
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attr, int device) {
    if (device >= emulator::setting("GPUS", 1)) return cudaErrorInvalidDevice;
    if (attr != cudaDevAttrComputeMode) return cudaErrorInvalidValue;
    *value =
        emulator::exclusive_prefix() ? cudaComputeModeExclusiveProcess : cudaComputeModeDefault;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *prop, int device) {
    const auto capability = static_cast<int>(emulator::setting("SM", 80));
    *prop = {};
    prop->major = capability / 10;
    prop->minor = capability % 10;
    /* The least that any card of its generation offers: sm_75, Hopper, and sm_86, 89 and 120. */
    prop->sharedMemPerBlockOptin = size_t{capability < 80    ? 64U
                                          : capability == 90 ? 227U
                                                             : 99U}
                                   << 10;
    prop->multiProcessorCount = static_cast<int>(emulator::setting("SMS", 108));
    prop->integrated = static_cast<int>(emulator::setting("INTEGRATED", 0));
    snprintf(prop->name, sizeof prop->name, "emulated sm_%d", capability);
    return cudaSetDevice(device);
}

cudaError_t cudaGetLastError() {
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error) {
    return error == cudaErrorMemoryAllocation     ? "out of memory"
           : error == cudaErrorDevicesUnavailable ? "the device is busy or unavailable"
           : error == cudaErrorIllegalAddress     ? "an illegal memory access"
                                                  : "invalid argument";
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attr, const void * /*func*/) {
    attr->ptxVersion = static_cast<int>(emulator::setting("PTX", emulator::setting("SM", 80)));
    return cudaSuccess;
}
