/* NCCL, between emulators in different processes, through files. A rank posts its part as soon as
 * it calls, having run only what its stream waits for, and takes the result as late as it can. So a
 * missing fence on either side gives a wrong sum. Ranks whose calls differ fail. */
#include "tests/cuda/emulator/emulator.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <unistd.h>
#include <vector>

/* The real header checks these definitions, and through them the back end's own. */
#if __has_include(<nccl.h>)
#pragma GCC visibility push(default)
#include <nccl.h>
#pragma GCC visibility pop

using namespace emulator;

struct ncclComm {
    std::string folder;
    int rank, ranks;
    long calls = 0;
};

namespace {

enum class Kind : long { JOIN, ALL_REDUCE, REDUCE, REDUCE_SCATTER, BROADCAST, ALL_GATHER };

/* What all ranks must agree on. */
struct Call {
    Kind kind;
    long type;
    size_t bytes; /* that each rank sends */
    long root = 0;
    size_t place = 0; /* in its group */
};

struct Collective {
    ncclComm *comm;
    Call call;
    const void *from;
    void *to;
    size_t result_bytes; /* on this rank */
    cudaStream_t stream;
    long number = 0;
};

constexpr size_t MOST_IN_GROUP = 2048;
thread_local int group_depth;
thread_local std::vector<Collective> group;

std::string letter(const ncclComm &c, long call, int from, int to) {
    return c.folder + "/" + std::to_string(call) + "." + std::to_string(from) + "." +
           std::to_string(to);
}

void post(const ncclComm &c, long number, const Call &call, const void *data) {
    for (int to = 0; to < c.ranks; to++) {
        const std::string path = letter(c, number, c.rank, to), draft = path + "~";
        FILE *file = fopen(draft.c_str(), "we");
        if (!file || fwrite(&call, sizeof call, 1, file) != 1 ||
            fwrite(data, 1, call.bytes, file) != call.bytes || fclose(file) != 0 ||
            rename(draft.c_str(), path.c_str()) != 0)
            fail("cannot write %s", path.c_str());
    }
}

std::vector<char> collect(const ncclComm &c, long number, int from, const Call &own) {
    const std::string path = letter(c, number, from, c.rank);
    FILE *file;
    for (int waits = 0; !(file = fopen(path.c_str(), "re")); usleep(1000))
        if (++waits > 120000) fail("rank %d never made call %ld to NCCL", from, number);
    Call call = {};
    std::vector<char> data(own.bytes);
    if (fread(&call, sizeof call, 1, file) != 1 || memcmp(&call, &own, sizeof call) != 0 ||
        fread(data.data(), 1, data.size(), file) != data.size())
        fail("ranks %d and %d differ in call %ld to NCCL", from, c.rank, number);
    fclose(file);
    unlink(path.c_str());
    return data;
}

template <typename T> void add(void *total, const char *part, size_t bytes) {
    for (size_t i = 0; i < bytes / sizeof(T); i++)
        static_cast<T *>(total)[i] += reinterpret_cast<const T *>(part)[i];
}

template <typename Byte> Byte *share_of(Byte *whole, int rank, size_t bytes) {
    return whole + static_cast<size_t>(rank) * bytes;
}

/* Until the collective ends, what it is to write holds nothing to rely on. */
void start(const Collective &x) {
    const ncclComm &c = *x.comm;
    post(c, x.number, x.call, x.from);
    char *to = static_cast<char *>(x.to);
    if (x.call.kind == Kind::ALL_GATHER) {
        for (int rank = 0; rank < c.ranks; rank++)
            if (rank != c.rank) memset(share_of(to, rank, x.call.bytes), 0xff, x.call.bytes);
    } else if (x.call.kind != Kind::BROADCAST || x.call.root != c.rank) {
        memset(to, 0xff, x.result_bytes);
    }
}

/* NCCL may read its input at any time until the end. */
void check_input_kept(const Collective &x, const std::vector<char> &sent) {
    const char *from = static_cast<const char *>(x.from), *to = static_cast<char *>(x.to);
    const bool poisoned = x.call.kind != Kind::ALL_GATHER &&
                          (x.call.kind != Kind::BROADCAST || x.call.root != x.comm->rank);
    for (size_t i = 0; i < sent.size(); i++) {
        const bool is_result = poisoned && from + i >= to && from + i < to + x.result_bytes;
        if (from[i] != (is_result ? '\xff' : sent[i]))
            fail("the memory of call %ld to NCCL was written before the call had ended", x.number);
    }
}

void finish(const Collective &x) {
    const ncclComm &c = *x.comm;
    const Kind kind = x.call.kind;
    std::vector<std::vector<char>> parts;
    parts.reserve(static_cast<size_t>(c.ranks));
    for (int rank = 0; rank < c.ranks; rank++) parts.push_back(collect(c, x.number, rank, x.call));
    check_input_kept(x, parts[static_cast<size_t>(c.rank)]);
    int rank = 0;
    for (const std::vector<char> &sent : parts) {
        const char *part =
            share_of(sent.data(), kind == Kind::REDUCE_SCATTER ? c.rank : 0, x.result_bytes);
        if (kind == Kind::ALL_GATHER)
            memcpy(share_of(static_cast<char *>(x.to), rank, sent.size()), part, sent.size());
        else if (rank == (kind == Kind::BROADCAST ? x.call.root : 0))
            memcpy(x.to, part, x.result_bytes);
        else if (kind != Kind::BROADCAST)
            (x.call.type == ncclDouble ? add<double> : add<float>)(x.to, part, x.result_bytes);
        rank++;
    }
}

/* A group's collectives run at once, so none sees another's result. */
void launch_group() {
    Lock lock(mutex);
    forbid_in_capture("a collective");
    if (group.empty()) return;
    cudaStream_t stream = group.front().stream;
    for (Collective &x : group) {
        if (x.stream != stream) fail("a group of collectives has several streams");
        x.number = x.comm->calls++;
        enqueue(stream, [x] { start(x); });
    }
    run_now(stream);
    for (const Collective &x : group) enqueue(stream, [x] { finish(x); });
    counts.collectives++;
    group.clear();
}

ncclResult_t submit(Collective x) {
    Lock lock(mutex);
    if (x.call.root < 0 || x.call.root >= x.comm->ranks) return ncclInvalidArgument;
    if (!on_device(x.from, x.call.bytes) || !on_device(x.to, x.result_bytes))
        fail("NCCL was given memory that is not the device's");
    if (group.size() == MOST_IN_GROUP) fail("a group has over %zu collectives", MOST_IN_GROUP);
    x.call.place = group.size();
    group.push_back(x);
    if (group_depth == 0) launch_group();
    return ncclSuccess;
}

/* 0 for what the back end has no use for. */
size_t summed_size(ncclDataType_t type, ncclRedOp_t op) {
    return op != ncclSum ? 0 : type == ncclFloat ? 4 : type == ncclDouble ? 8 : 0;
}

} // namespace

ncclResult_t ncclGetVersion(int *version) {
    *version = static_cast<int>(setting("NCCL", 22705));
    return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
    static_assert(sizeof *uniqueId == 128);
    const char *temporary = getenv("TMPDIR");
    snprintf(uniqueId->internal, sizeof uniqueId->internal, "%s/nccl-XXXXXX",
             temporary ? temporary : "/tmp");
    return mkdtemp(uniqueId->internal) ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank) {
    const char *nvls = getenv("NCCL_NVLS_ENABLE");
    if (!nvls || strtol(nvls, nullptr, 10) != setting("NVLS", 0))
        fail("rank %d has NCCL_NVLS_ENABLE %s", rank, nvls ? nvls : "unset");
    const ncclComm &c = *(*comm = new ncclComm{commId.internal, rank, nranks, 1});
    const Call call = {Kind::JOIN, nranks, sizeof chosen_device};
    post(c, 0, call, &chosen_device);
    for (int other = 0; other < nranks; other++)
        if (memcmp(collect(c, 0, other, call).data(), &chosen_device, call.bytes) == 0 &&
            other != rank)
            fail("ranks %d and %d share a GPU", other, rank);
    return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
    group_depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
    if (group_depth == 0) return ncclInvalidUsage;
    if (--group_depth == 0) launch_group();
    return ncclSuccess;
}

/* These work only in place. For the last two, NCCL then wants a rank's own data at its share. */

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
    const size_t bytes = count * summed_size(datatype, op);
    if (bytes == 0 || sendbuff != recvbuff) return ncclInvalidArgument;
    return submit({comm, {Kind::ALL_REDUCE, datatype, bytes}, sendbuff, recvbuff, bytes, stream});
}

ncclResult_t ncclReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
    const size_t bytes = count * summed_size(datatype, op);
    if (bytes == 0 || sendbuff != recvbuff) return ncclInvalidArgument;
    return submit({comm,
                   {Kind::REDUCE, datatype, bytes, root},
                   sendbuff,
                   recvbuff,
                   root == comm->rank ? bytes : 0,
                   stream});
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm,
                           cudaStream_t stream) {
    if (datatype != ncclChar || sendbuff != recvbuff) return ncclInvalidArgument;
    return submit(
        {comm, {Kind::BROADCAST, datatype, count, root}, sendbuff, recvbuff, count, stream});
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
    const size_t bytes = recvcount * summed_size(datatype, op),
                 whole = static_cast<size_t>(comm->ranks) * bytes;
    if (bytes == 0 || recvbuff != share_of(static_cast<const char *>(sendbuff), comm->rank, bytes))
        return ncclInvalidArgument;
    return submit(
        {comm, {Kind::REDUCE_SCATTER, datatype, whole}, sendbuff, recvbuff, bytes, stream});
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
    if (datatype != ncclChar ||
        sendbuff != share_of(static_cast<char *>(recvbuff), comm->rank, sendcount))
        return ncclInvalidArgument;
    return submit({comm,
                   {Kind::ALL_GATHER, datatype, sendcount},
                   sendbuff,
                   recvbuff,
                   static_cast<size_t>(comm->ranks) * sendcount,
                   stream});
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    rmdir(comm->folder.c_str());
    delete comm;
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    return ncclCommDestroy(comm);
}

const char *ncclGetErrorString(ncclResult_t result) {
    return result == ncclInvalidArgument ? "invalid argument" : "system error";
}
#endif
