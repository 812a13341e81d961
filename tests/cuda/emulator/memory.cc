/* Device memory is out of the host's reach, starts as NaN, and ends at a page that nobody may
 * touch. */
#include "tests/cuda/emulator/emulator.h"

#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <map>
#include <sys/mman.h>
#include <unistd.h>

namespace emulator {
namespace {

const size_t page = static_cast<size_t>(sysconf(_SC_PAGESIZE));

/* Above this, memory is left sparse, for tests of indices past 2^31. */
constexpr size_t SPARSE = size_t{1} << 30;

struct Allocation {
    size_t bytes;
    char *pages; /* with a guard page on either side */
    size_t length;
};

std::map<const char *, Allocation> device_memory;
std::map<const char *, Allocation> pinned_memory;
std::map<const char *, Allocation> mapped_memory; /* the pinned memory that kernels may use */
size_t allocated;
bool exposed_now;
struct sigaction earlier_handler;

bool within(const std::map<const char *, Allocation> &memory, const void *pointer, size_t bytes) {
    const char *start = static_cast<const char *>(pointer);
    auto after = memory.upper_bound(start);
    if (after == memory.begin()) return false;
    --after;
    return start + bytes <= after->first + after->second.bytes;
}

void on_fault(int number, siginfo_t *details, void * /*context*/) {
    const char *address = static_cast<const char *>(details->si_addr);
    for (const auto &[start, a] : device_memory)
        if (address >= a.pages - page && address < a.pages + a.length + page)
            fail("%s, at byte %td of an allocation of %zu",
                 exposed_now ? "a kernel ran outside its memory" : "the host touched device memory",
                 address - start, a.bytes);
    sigaction(number, &earlier_handler, nullptr);
}

void watch_faults() {
    static std::once_flag once;
    std::call_once(once, [] {
        struct sigaction handler = {};
        handler.sa_sigaction = on_fault;
        handler.sa_flags = SA_SIGINFO;
        sigaction(SIGSEGV, &handler, &earlier_handler);
    });
}

/* A checkpoint is thousands of copies, and each exposes only its own pages. */
void copy_with_device(void *to, const void *from, size_t bytes, const void *device) {
    char *start = const_cast<char *>(static_cast<const char *>(device));
    const size_t before = reinterpret_cast<uintptr_t>(start) % page;
    if (!exposed_now) mprotect(start - before, before + bytes, PROT_READ | PROT_WRITE);
    memcpy(to, from, bytes);
    if (!exposed_now) mprotect(start - before, before + bytes, PROT_NONE);
}

void copy_within_device(void *to, const void *from, size_t bytes, cudaStream_t stream) {
    const char *a = static_cast<char *>(to), *b = static_cast<const char *>(from);
    if (!on_device(a, bytes) || !on_device(b, bytes) || (a < b + bytes && b < a + bytes))
        fail("a copy of %zu bytes overlaps itself, or goes outside its allocation", bytes);
    enqueue(stream, [=] {
        memcpy(to, from, bytes);
        trace("memcpy", {static_cast<double>(bytes), static_cast<double>(bytes), 0});
    });
}

size_t capacity() {
    return static_cast<size_t>(setting("MEGABYTES", 16000)) * 1000000;
}

} // namespace

bool on_device(const void *pointer, size_t bytes) {
    return within(device_memory, pointer, bytes);
}

bool is_pinned(const void *pointer, size_t bytes) {
    return within(pinned_memory, pointer, bytes);
}

void expose_memory(bool exposed) {
    if (exposed == exposed_now) return;
    exposed_now = exposed;
    for (const auto &[start, a] : device_memory)
        mprotect(a.pages, a.length, exposed ? PROT_READ | PROT_WRITE : PROT_NONE);
}

/* Any word that is the address of mapped memory counts as a pointer; no size or float comes near.
 */
void check_pointers(const void *argument, size_t bytes) {
    Lock lock(mutex);
    for (size_t at = 0; at + sizeof(char *) <= bytes; at += sizeof(char *)) {
        char *word;
        unsigned char resident;
        memcpy(&word, static_cast<const char *>(argument) + at, sizeof word);
        const auto address = reinterpret_cast<uintptr_t>(word);
        if (address >> 44 >= 5 && !on_device(word, 0) && !within(mapped_memory, word, 1) &&
            mincore(word - address % page, 1, &resident) == 0)
            fail("a kernel was given a pointer to host memory");
    }
}

} // namespace emulator

using namespace emulator;

cudaError_t cudaMalloc(void **devPtr, size_t size) {
    Lock lock(mutex);
    forbid_in_capture("cudaMalloc");
    watch_faults();
    counts.allocations++;
    if (size > capacity() - allocated) return cudaErrorMemoryAllocation;
    const size_t rounded = (size + 255) / 256 * 256, length = (rounded + page - 1) / page * page;
    void *mapping = mmap(nullptr, length + 2 * page, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED) return cudaErrorMemoryAllocation;
    char *pages = static_cast<char *>(mapping) + page, *start = pages + length - rounded;
    mprotect(pages, length, PROT_READ | PROT_WRITE);
    /* Only the start, since every page that is touched slows each later mprotect. */
    if (!count_only()) memset(pages, 0xff, std::min<size_t>(length, 1 << 20));
    mprotect(pages, length, PROT_NONE);
    ASAN_POISON_MEMORY_REGION(pages, length - rounded);
    ASAN_POISON_MEMORY_REGION(start + size, rounded - size);
    device_memory[start] = {size, pages, length};
    allocated += size;
    *devPtr = start;
    return cudaSuccess;
}

cudaError_t cudaFree(void *devPtr) {
    Lock lock(mutex);
    if (!devPtr) return cudaSuccess;
    drain_all();
    const auto found = device_memory.find(static_cast<char *>(devPtr));
    if (found == device_memory.end()) fail("cudaFree of memory that cudaMalloc did not give");
    const Allocation a = found->second;
    ASAN_UNPOISON_MEMORY_REGION(a.pages, page);
    ASAN_UNPOISON_MEMORY_REGION(a.pages + a.length - page, page);
    munmap(a.pages - page, a.length + 2 * page);
    allocated -= a.bytes;
    device_memory.erase(found);
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned flags) {
    Lock lock(mutex);
    forbid_in_capture("cudaHostAlloc");
    counts.allocations++;
    if (posix_memalign(pHost, 256, size) != 0) return cudaErrorMemoryAllocation;
    memset(*pHost, 0xff, size);
    pinned_memory[static_cast<char *>(*pHost)] = {size, nullptr, 0};
    if (flags & cudaHostAllocMapped)
        mapped_memory[static_cast<char *>(*pHost)] = {size, nullptr, 0};
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *ptr) {
    Lock lock(mutex);
    if (pinned_memory.erase(static_cast<char *>(ptr)) == 0)
        fail("cudaFreeHost of memory that is not pinned");
    mapped_memory.erase(static_cast<char *>(ptr));
    free(ptr);
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *ptr) {
    Lock lock(mutex);
    attributes->type = on_device(ptr, 1)   ? cudaMemoryTypeDevice
                       : is_pinned(ptr, 1) ? cudaMemoryTypeHost
                                           : cudaMemoryTypeUnregistered;
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    Lock lock(mutex);
    *total = capacity();
    *free = *total - allocated;
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
    Lock lock(mutex);
    if (!on_device(devPtr, count)) fail("cudaMemsetAsync outside device memory");
    if (count < SPARSE)
        enqueue(stream, [=] {
            memset(devPtr, value, count);
            trace("memset", {0, static_cast<double>(count), 0});
        });
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    Lock lock(mutex);
    await_own_stream(stream);
    if (kind == cudaMemcpyDeviceToDevice) {
        copy_within_device(dst, src, count, stream);
        return cudaSuccess;
    }
    const bool up = kind == cudaMemcpyHostToDevice;
    const void *host = up ? src : dst, *device = up ? dst : src;
    if ((!up && kind != cudaMemcpyDeviceToHost) || on_device(host, 1) || !on_device(device, count))
        fail("a copy of %zu bytes goes the wrong way, or outside its allocation", count);
    forbid_in_capture("cudaMemcpyAsync");
    counts.pageable_copies += !is_pinned(host, count);
    /* Until the copy has run, its destination holds nothing to rely on. */
    if (!up) memset(dst, 0xff, count);
    enqueue_unexposed(stream, [=] { copy_with_device(dst, src, count, device); });
    return cudaSuccess;
}
