/* A process's one NCCL communicator. nccl.cu starts collectives, and nccl_watch.cu sees them end.
 *
 * NCCL allows one thread at a time in a communicator, and an abort frees it. Any call may block for
 * ever once a rank is lost, so joining, aborting and destroying run on threads that can be left. */
#pragma once

#include "kernels/cuda/gpu.cuh"

#include <functional>
#include <memory>

/* The little of NCCL 2's interface that is used, so that building needs no NCCL. */
struct NcclLibrary {
    enum Type { BYTE = 0, FLOAT = 7, DOUBLE = 8 };
    enum Status { SUCCESS = 0, SYSTEM_ERROR = 2, INTERNAL_ERROR = 3, REMOTE_ERROR = 6 };
    static constexpr int SUM = 0;

    int (*get_version)(int *version);
    int (*get_unique_id)(UniqueId *id);
    int (*init_rank)(void **comm, int ranks, UniqueId id, int rank);
    int (*all_reduce)(const void *from, void *to, size_t count, int type, int operation, void *comm,
                      cudaStream_t stream);
    int (*broadcast)(const void *from, void *to, size_t count, int type, int root, void *comm,
                     cudaStream_t stream);
    int (*all_gather)(const void *from, void *to, size_t count, int type, void *comm,
                      cudaStream_t stream);
    int (*reduce)(const void *from, void *to, size_t count, int type, int operation, int root,
                  void *comm, cudaStream_t stream);
    int (*reduce_scatter)(const void *from, void *to, size_t count, int type, int operation,
                          void *comm, cudaStream_t stream);
    int (*group_start)();
    int (*group_end)();
    int (*get_async_error)(void *comm, int *status);
    int (*destroy)(void *comm);
    int (*abort)(void *comm);
    const char *(*error_text)(int status);
    const char *(*last_error)(void *comm); /* NULL before 2.13 */
};

/* The threads that it starts share it, and may outlive the Gpu. */
struct Nccl : NcclLibrary {
    std::mutex calling; /* held for every use of `comm` */
    void *comm = nullptr;
    int rank = 0, ranks = 0;

    /* Counts of collectives, of which joining is the first. The GPU writes the last two, in pinned
     * memory, so that reading them cannot block as a call to CUDA can. */
    std::atomic<uint64_t> started{0};
    volatile uint64_t *ended = nullptr, *reached = nullptr;

    std::atomic<bool> joined{false};
    std::atomic<int> join_status{SUCCESS};
    std::once_flag ending;
    std::atomic<bool> freed{false};
};

/* Makes a status other than success the device's failure. */
void nccl_check(Gpu &gpu, int status, const char *what);
/* Calls issue(), which starts a collective or a group of them, unless the device has failed. */
void nccl_issue(Gpu &gpu, const char *what, const std::function<int()> &issue);

/* Parts of Collectives. */
const char *nccl_join(Device *device, const UniqueId *token, int rank, int ranks);
uint64_t nccl_wait_count();
bool nccl_is_late();
const char *nccl_failure();
void nccl_abort(const char *why);
