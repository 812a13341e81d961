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

struct Call {
    long kind; /* JOIN, SUM, GATHER, or the root of a broadcast */
    long type;
    size_t bytes;
};

constexpr long JOIN = -1, SUM = -2, GATHER = -3;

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
    if (fread(&call, sizeof call, 1, file) != 1 || call.kind != own.kind || call.type != own.type ||
        call.bytes != own.bytes || fread(data.data(), 1, data.size(), file) != data.size())
        fail("ranks %d and %d differ in call %ld to NCCL", from, c.rank, number);
    fclose(file);
    unlink(path.c_str());
    return data;
}

template <typename T> void add(void *total, const std::vector<char> &part) {
    for (size_t i = 0; i < part.size() / sizeof(T); i++)
        static_cast<T *>(total)[i] += reinterpret_cast<const T *>(part.data())[i];
}

char *share_of(void *gathered, int rank, size_t bytes) {
    return static_cast<char *>(gathered) + static_cast<size_t>(rank) * bytes;
}

ncclResult_t exchange(ncclComm &c, const Call &call, const void *from, void *to,
                      cudaStream_t stream) {
    Lock lock(mutex);
    const size_t shares = call.kind == GATHER ? static_cast<size_t>(c.ranks) : 1;
    if (!on_device(from, call.bytes) || !on_device(to, shares * call.bytes))
        fail("NCCL was given memory that is not the device's");
    const long number = c.calls++;
    counts.collectives++;
    enqueue(stream, [&c, call, from, number] { post(c, number, call, from); });
    run_now(stream);
    enqueue(stream, [&c, call, to, number] {
        for (int rank = 0; rank < c.ranks; rank++) {
            const std::vector<char> part = collect(c, number, rank, call);
            if (call.kind == GATHER)
                memcpy(share_of(to, rank, call.bytes), part.data(), part.size());
            else if (rank == (call.kind == SUM ? 0 : call.kind))
                memcpy(to, part.data(), part.size());
            else if (call.kind == SUM)
                (call.type == ncclDouble ? add<double> : add<float>)(to, part);
        }
    });
    return ncclSuccess;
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
    const Call call = {JOIN, nranks, sizeof chosen_device};
    post(c, 0, call, &chosen_device);
    for (int other = 0; other < nranks; other++)
        if (memcmp(collect(c, 0, other, call).data(), &chosen_device, call.bytes) == 0 &&
            other != rank)
            fail("ranks %d and %d share a GPU", other, rank);
    return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
    if (op != ncclSum || (datatype != ncclFloat && datatype != ncclDouble))
        return ncclInvalidArgument;
    return exchange(*comm, {SUM, datatype, count * (datatype == ncclFloat ? 4 : 8)}, sendbuff,
                    recvbuff, stream);
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm,
                           cudaStream_t stream) {
    if (datatype != ncclChar) return ncclInvalidArgument;
    return exchange(*comm, {root, datatype, count}, sendbuff, recvbuff, stream);
}

/* Only in place, where NCCL wants each rank's input to lie at its own share of the output. */
ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
    if (datatype != ncclChar || sendbuff != share_of(recvbuff, comm->rank, sendcount))
        return ncclInvalidArgument;
    return exchange(*comm, {GATHER, datatype, sendcount}, sendbuff, recvbuff, stream);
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
