/* Collectives through NCCL, which is loaded only when ranks need it. */
#include "kernels/cuda/nccl.cuh"

#include <algorithm>
#include <cstdlib>
#include <dlfcn.h>
#include <new>

namespace {

template <typename Function> bool find(void *library, const char *name, Function &function) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    return function != nullptr;
}

bool find_all(void *library, NcclLibrary &n) {
    find(library, "ncclGetLastError", n.last_error);
    return find(library, "ncclGetVersion", n.get_version) &&
           find(library, "ncclGetUniqueId", n.get_unique_id) &&
           find(library, "ncclCommInitRank", n.init_rank) &&
           find(library, "ncclAllReduce", n.all_reduce) &&
           find(library, "ncclBroadcast", n.broadcast) &&
           find(library, "ncclAllGather", n.all_gather) && find(library, "ncclReduce", n.reduce) &&
           find(library, "ncclReduceScatter", n.reduce_scatter) &&
           find(library, "ncclGroupStart", n.group_start) &&
           find(library, "ncclGroupEnd", n.group_end) &&
           find(library, "ncclCommGetAsyncError", n.get_async_error) &&
           find(library, "ncclCommDestroy", n.destroy) && find(library, "ncclCommAbort", n.abort) &&
           find(library, "ncclGetErrorString", n.error_text);
}

/* The order of a sum may change with the version. 22705 is 2.27.5, and 2804 was 2.8.4. */
void note_version(Gpu &gpu) {
    int version = 0;
    nccl_check(gpu, gpu.nccl->get_version(&version), "asking NCCL");
    const int major = version < 10000 ? 1000 : 10000;
    const size_t used = strlen(gpu.details);
    snprintf(gpu.details + used, sizeof gpu.details - used, ", NCCL %d.%d.%d", version / major,
             version % major / 100, version % 100);
}

const char *get_unique_id(Device *device, UniqueId *token) {
    Gpu &gpu = gpu_of(device);
    const char *named = getenv("MILLRACE_NCCL_LIBRARY");
    void *library = dlopen(named ? named : "libnccl.so.2", RTLD_NOW);
    NcclLibrary functions = {};
    if (!library || !find_all(library, functions)) {
        gpu.fail("several ranks on GPUs need NCCL 2.4 or later; install it, or set "
                 "MILLRACE_NCCL_LIBRARY",
                 dlerror());
        return gpu.fault;
    }
    try {
        gpu.nccl = std::make_shared<Nccl>();
    } catch (const std::bad_alloc &) {
        return "out of memory";
    }
    static_cast<NcclLibrary &>(*gpu.nccl) = functions;
    note_version(gpu);
    if (token) nccl_check(gpu, functions.get_unique_id(token), "starting NCCL");
    return gpu.failed ? gpu.fault : nullptr;
}

void sum(Device *device, double *values, int64_t count) {
    Gpu &gpu = gpu_of(device);
    const Nccl &n = *gpu.nccl;
    nccl_issue(gpu, "summing over ranks", [&] {
        return n.all_reduce(values, values, static_cast<size_t>(count), Nccl::DOUBLE, Nccl::SUM,
                            n.comm, gpu.streams[QUEUE_COLLECTIVE]);
    });
}

/* In parts, since a whole model on a slow network would outlast a collective's deadline. */
void broadcast(Device *device, void *memory, size_t bytes) {
    constexpr size_t PART = size_t{64} << 20;
    Gpu &gpu = gpu_of(device);
    const Nccl &n = *gpu.nccl;
    for (size_t done = 0; done < bytes; done += PART)
        nccl_issue(gpu, "sending to the other ranks", [&] {
            char *part = static_cast<char *>(memory) + done;
            return n.broadcast(part, part, std::min(PART, bytes - done), Nccl::BYTE, 0, n.comm,
                               gpu.streams[QUEUE_COLLECTIVE]);
        });
}

void all_gather(Device *device, void *memory, size_t bytes_per_rank) {
    Gpu &gpu = gpu_of(device);
    const Nccl &n = *gpu.nccl;
    const char *own = static_cast<char *>(memory) + static_cast<size_t>(n.rank) * bytes_per_rank;
    nccl_issue(gpu, "gathering from the other ranks", [&] {
        return n.all_gather(own, memory, bytes_per_rank, Nccl::BYTE, n.comm,
                            gpu.streams[QUEUE_COLLECTIVE]);
    });
}

/* Whether the list starts with equal slices, with no gaps, of each rank in turn. */
bool starts_with_equal_shares(const Nccl &n, const Slice *slices, int64_t count) {
    if (count < n.ranks) return false;
    for (int r = 0; r < n.ranks; r++)
        if (slices[r].rank != r || slices[r].count != slices->count ||
            slices[r].first != slices->first + r * slices->count)
            return false;
    return true;
}

/* Calls issue(slice, equal_shares) for each slice, or once for the first of such shares. In a group
 * they take one launch, and transfers to different owners overlap. */
template <typename Issue>
void for_slices(Gpu &gpu, const char *what, const Slice *slices, int64_t count, Issue issue) {
    constexpr int MOST_CALLS = 256; /* some releases refuse over 2,048 in a group */
    const Nccl &n = *gpu.nccl;
    for (int64_t i = 0; i < count && !gpu.failed;)
        nccl_issue(gpu, what, [&] {
            nccl_check(gpu, n.group_start(), what);
            for (int calls = 0; i < count && calls < MOST_CALLS; calls++) {
                const bool equal_shares = starts_with_equal_shares(n, slices + i, count - i);
                if (slices[i].count > 0) nccl_check(gpu, issue(slices[i], equal_shares), what);
                i += equal_shares ? n.ranks : 1;
            }
            return n.group_end();
        });
}

void reduce_slices(Device *device, float *values, const Slice *slices, int64_t count) {
    Gpu &gpu = gpu_of(device);
    const Nccl &n = *gpu.nccl;
    cudaStream_t stream = gpu.streams[QUEUE_COLLECTIVE];
    for_slices(gpu, "summing over ranks", slices, count, [&](Slice slice, bool equal_shares) {
        float *first = values + slice.first;
        const auto size = static_cast<size_t>(slice.count);
        return equal_shares ? n.reduce_scatter(first, first + n.rank * slice.count, size,
                                               Nccl::FLOAT, Nccl::SUM, n.comm, stream)
                            : n.reduce(first, first, size, Nccl::FLOAT, Nccl::SUM, slice.rank,
                                       n.comm, stream);
    });
}

void gather_slices(Device *device, void *values, size_t element_size, const Slice *slices,
                   int64_t count) {
    Gpu &gpu = gpu_of(device);
    const Nccl &n = *gpu.nccl;
    cudaStream_t stream = gpu.streams[QUEUE_COLLECTIVE];
    for_slices(
        gpu, "gathering from the other ranks", slices, count, [&](Slice slice, bool equal_shares) {
            char *first =
                static_cast<char *>(values) + static_cast<size_t>(slice.first) * element_size;
            const size_t bytes = static_cast<size_t>(slice.count) * element_size;
            return equal_shares
                       ? n.all_gather(first + static_cast<size_t>(n.rank) * bytes, first, bytes,
                                      Nccl::BYTE, n.comm, stream)
                       : n.broadcast(first, first, bytes, Nccl::BYTE, slice.rank, n.comm, stream);
        });
}

} // namespace

const Collectives nccl_collectives = {get_unique_id, nccl_join,     sum,           broadcast,
                                      all_gather,    reduce_slices, gather_slices, nccl_wait_count,
                                      nccl_is_late,  nccl_failure,  nccl_abort};
