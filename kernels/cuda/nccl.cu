/* Collectives through NCCL, which is loaded only when ranks need it. */
#include "kernels/cuda/gpu.cuh"

#include <cstdlib>
#include <dlfcn.h>
#include <new>

/* The little of NCCL 2's interface that is used, so that building needs no NCCL. */
struct Nccl {
    enum Type { BYTE = 0, FLOAT = 7, DOUBLE = 8 };
    static constexpr int SUM = 0;

    int (*get_version)(int *version);
    int (*get_unique_id)(UniqueId *id);
    int (*init_rank)(void **group, int ranks, UniqueId id, int rank);
    int (*all_reduce)(const void *from, void *to, size_t count, int type, int operation,
                      void *group, cudaStream_t stream);
    int (*broadcast)(const void *from, void *to, size_t count, int type, int root, void *group,
                     cudaStream_t stream);
    int (*all_gather)(const void *from, void *to, size_t count, int type, void *group,
                      cudaStream_t stream);
    int (*reduce)(const void *from, void *to, size_t count, int type, int operation, int root,
                  void *group, cudaStream_t stream);
    int (*reduce_scatter)(const void *from, void *to, size_t count, int type, int operation,
                          void *group, cudaStream_t stream);
    int (*group_start)();
    int (*group_end)();
    int (*destroy)(void *group);
    int (*abort)(void *group);
    const char *(*error_text)(int status);
    void *group;
    int rank, ranks;
};

namespace {

template <typename Function> bool find(void *library, const char *name, Function &function) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    return function != nullptr;
}

const char *check(Gpu &gpu, int status, const char *what) {
    if (status != 0) gpu.fail(what, gpu.nccl->error_text(status));
    return gpu.failed ? gpu.fault : nullptr;
}

/* The order of a sum may change with the version. 22705 is 2.27.5, and 2804 was 2.8.4. */
void note_version(Gpu &gpu) {
    int version = 0;
    check(gpu, gpu.nccl->get_version(&version), "asking NCCL");
    const int major = version < 10000 ? 1000 : 10000;
    const size_t used = strlen(gpu.details);
    snprintf(gpu.details + used, sizeof gpu.details - used, ", NCCL %d.%d.%d", version / major,
             version % major / 100, version % 100);
}

const char *get_unique_id(Device *device, UniqueId *token) {
    Gpu &gpu = gpu_of(device);
    const char *named = getenv("MILLRACE_NCCL_LIBRARY");
    void *library = dlopen(named ? named : "libnccl.so.2", RTLD_NOW);
    Nccl n = {};
    if (!library || !find(library, "ncclGetVersion", n.get_version) ||
        !find(library, "ncclGetUniqueId", n.get_unique_id) ||
        !find(library, "ncclCommInitRank", n.init_rank) ||
        !find(library, "ncclAllReduce", n.all_reduce) ||
        !find(library, "ncclBroadcast", n.broadcast) ||
        !find(library, "ncclAllGather", n.all_gather) || !find(library, "ncclReduce", n.reduce) ||
        !find(library, "ncclReduceScatter", n.reduce_scatter) ||
        !find(library, "ncclGroupStart", n.group_start) ||
        !find(library, "ncclGroupEnd", n.group_end) ||
        !find(library, "ncclCommDestroy", n.destroy) || !find(library, "ncclCommAbort", n.abort) ||
        !find(library, "ncclGetErrorString", n.error_text)) {
        gpu.fail("several ranks on GPUs need NCCL 2; install it, or set MILLRACE_NCCL_LIBRARY",
                 dlerror());
        return gpu.fault;
    }
    gpu.nccl = new (std::nothrow) Nccl(n);
    if (!gpu.nccl) return "out of memory";
    note_version(gpu);
    return token ? check(gpu, n.get_unique_id(token), "starting NCCL") : nullptr;
}

const char *join(Device *device, const UniqueId *token, int rank, int ranks) {
    Gpu &gpu = gpu_of(device);
    gpu.nccl->rank = rank;
    gpu.nccl->ranks = ranks;
    return check(gpu, gpu.nccl->init_rank(&gpu.nccl->group, ranks, *token, rank),
                 "NCCL cannot connect the GPUs (NCCL_DEBUG=WARN says why)");
}

void sum(Device *device, void *values, int64_t count, bool doubles) {
    Gpu &gpu = gpu_of(device);
    check(gpu,
          gpu.nccl->all_reduce(values, values, static_cast<size_t>(count),
                               doubles ? Nccl::DOUBLE : Nccl::FLOAT, Nccl::SUM, gpu.nccl->group,
                               gpu.streams[QUEUE_COLLECTIVE]),
          "summing over ranks");
}

void broadcast(Device *device, void *memory, size_t bytes) {
    Gpu &gpu = gpu_of(device);
    check(gpu,
          gpu.nccl->broadcast(memory, memory, bytes, Nccl::BYTE, 0, gpu.nccl->group,
                              gpu.streams[QUEUE_COLLECTIVE]),
          "sending to the other ranks");
}

void all_gather(Device *device, void *memory, size_t bytes_per_rank) {
    Gpu &gpu = gpu_of(device);
    const Nccl &n = *gpu.nccl;
    const char *own = static_cast<char *>(memory) + static_cast<size_t>(n.rank) * bytes_per_rank;
    check(gpu,
          n.all_gather(own, memory, bytes_per_rank, Nccl::BYTE, n.group,
                       gpu.streams[QUEUE_COLLECTIVE]),
          "gathering from the other ranks");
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
    for (int64_t i = 0; i < count;) {
        check(gpu, n.group_start(), what);
        for (int calls = 0; i < count && calls < MOST_CALLS; calls++) {
            const bool equal_shares = starts_with_equal_shares(n, slices + i, count - i);
            if (slices[i].count > 0) check(gpu, issue(slices[i], equal_shares), what);
            i += equal_shares ? n.ranks : 1;
        }
        check(gpu, n.group_end(), what);
    }
}

void reduce_slices(Device *device, float *values, const Slice *slices, int64_t count) {
    Gpu &gpu = gpu_of(device);
    const Nccl &n = *gpu.nccl;
    cudaStream_t stream = gpu.streams[QUEUE_COLLECTIVE];
    for_slices(gpu, "summing over ranks", slices, count, [&](Slice slice, bool equal_shares) {
        float *first = values + slice.first;
        const auto size = static_cast<size_t>(slice.count);
        return equal_shares ? n.reduce_scatter(first, first + n.rank * slice.count, size,
                                               Nccl::FLOAT, Nccl::SUM, n.group, stream)
                            : n.reduce(first, first, size, Nccl::FLOAT, Nccl::SUM, slice.rank,
                                       n.group, stream);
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
                                      Nccl::BYTE, n.group, stream)
                       : n.broadcast(first, first, bytes, Nccl::BYTE, slice.rank, n.group, stream);
        });
}

} // namespace

const Collectives nccl_collectives = {get_unique_id, join,          sum,          broadcast,
                                      all_gather,    reduce_slices, gather_slices};

void nccl_close(Gpu &gpu) {
    if (gpu.nccl && gpu.nccl->group)
        (gpu.failed ? gpu.nccl->abort : gpu.nccl->destroy)(gpu.nccl->group);
    delete gpu.nccl;
}
