/* NCCL, between emulators in different processes, through files. A rank posts its part as soon as
 * it calls, having run only what its stream waits for, and takes the result as late as it can. So a
 * missing fence on either side gives a wrong sum. Ranks whose calls differ fail.
 *
 * MILLRACE_EMULATOR_NCCL_HANG=N makes the Nth collective or group of the rank NCCL_RANK never
 * start, where joining is the first. With NCCL_ERROR=STATUS, that rank then has this error, and the
 * others a remote one. With NCCL_ONCE=PATH, that happens only if it can make the file. NCCL_STUCK=1
 * makes aborting and destroying hang. With NCCL_LATE=1, it is the work before that collective which
 * never ends. NCCL_JOINING=N makes joining take N seconds. */
#include "tests/cuda/emulator/emulator.h"

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fcntl.h>
#include <memory>
#include <string>
#include <unistd.h>
#include <vector>

/* The real header checks these definitions, and through them the back end's own. */
#if __has_include(<nccl.h>)
#pragma GCC visibility push(default)
#include <nccl.h>
#pragma GCC visibility pop

using namespace emulator;

/* It outlasts its end, so that a later use is seen. */
struct ncclComm {
    std::string folder;
    int rank, ranks;
    long calls = 1, launches = 1, unfinished = 0;
    bool hung = false;
    std::atomic<bool> ended{false}, in_use{false};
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

constexpr char POISON = '\xff';
constexpr size_t MOST_IN_GROUP = 2048;
thread_local int group_depth;
thread_local std::vector<Collective> group;
std::unique_ptr<ncclComm> communicator;
std::atomic<const char *> last_error{""};

class Use {
  public:
    explicit Use(ncclComm &used) : comm(used) {
        if (comm.ended) fail("a communicator was used after its end");
        if (comm.in_use.exchange(true)) fail("two threads are in one communicator");
    }
    Use(const Use &) = delete;
    Use &operator=(const Use &) = delete;
    ~Use() {
        comm.in_use = false;
    }

  private:
    ncclComm &comm;
};

[[noreturn]] void hang() {
    for (;;) pause();
}

bool exists(const std::string &path) {
    return access(path.c_str(), F_OK) == 0;
}

bool create(const std::string &path) {
    const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return file >= 0 && close(file) == 0;
}

/* Some rank has met the planted fault. */
bool broken(const ncclComm &c) {
    return exists(c.folder + "/broken");
}

void plant_fault(ncclComm &c, long launch) {
    const char *once = getenv("MILLRACE_EMULATOR_NCCL_ONCE");
    if (launch != setting("NCCL_HANG", 0) || c.rank != setting("NCCL_RANK", 0) ||
        (once && !create(once)))
        return;
    c.hung = true;
    create(c.folder + "/broken");
}

ncclResult_t planted_error(const ncclComm &c) {
    const auto status = static_cast<ncclResult_t>(setting("NCCL_ERROR", ncclSuccess));
    if (status == ncclSuccess || !broken(c)) return ncclSuccess;
    last_error = c.hung ? "the link is\ndown" : "connection closed by a peer";
    return c.hung ? status : ncclRemoteError;
}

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

bool all_posted(const ncclComm &c, long number) {
    for (int from = 0; from < c.ranks; from++)
        if (!exists(letter(c, number, from, c.rank))) return false;
    return true;
}

std::vector<char> collect(const ncclComm &c, long number, int from, const Call &own) {
    const std::string path = letter(c, number, from, c.rank);
    FILE *file = fopen(path.c_str(), "re");
    if (!file) fail("cannot read %s", path.c_str());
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

struct Span {
    char *first;
    size_t bytes;
};

/* What the collective changes on this rank. */
std::vector<Span> written_by(const Collective &x) {
    const ncclComm &c = *x.comm;
    char *to = static_cast<char *>(x.to);
    if (x.call.kind == Kind::BROADCAST && x.call.root == c.rank) return {};
    if (x.call.kind != Kind::ALL_GATHER) return {{to, x.result_bytes}};
    char *own = share_of(to, c.rank, x.call.bytes), *after = own + x.call.bytes;
    return {{to, static_cast<size_t>(own - to)},
            {after, static_cast<size_t>(to + x.result_bytes - after)}};
}

[[noreturn]] void fail_overwritten(long number) {
    fail("the memory of call %ld to NCCL was written with no wait for that call", number);
}

/* A collective may have to end so that the next can be posted. Its result then stays hidden behind
 * poison from all but later collectives, until something waits for it. */
struct Hidden {
    long number;
    Span span;
    std::vector<char> result = {};
};

std::deque<Hidden> hidden;

template <typename Work> void with_results_shown(Work work) {
    for (auto h = hidden.rbegin(); h != hidden.rend(); ++h) {
        if (std::any_of(h->span.first, h->span.first + h->span.bytes,
                        [](char c) { return c != POISON; }))
            fail_overwritten(h->number);
        std::copy(h->result.begin(), h->result.end(), h->span.first);
    }
    work();
    for (Hidden &h : hidden) {
        h.result.assign(h.span.first, h.span.first + h.span.bytes);
        memset(h.span.first, POISON, h.span.bytes);
    }
}

/* Until the collective ends, what it is to write holds nothing to rely on. */
void start(const Collective &x) {
    ncclComm &c = *x.comm;
    if (c.ended) return;
    if (x.call.place == 0 && !c.hung) {
        c.launches++;
        plant_fault(c, c.launches);
    }
    if (c.hung) throw Blocked();
    with_results_shown([&] {
        post(c, x.number, x.call, x.from);
        for (const Span span : written_by(x)) memset(span.first, POISON, span.bytes);
    });
}

/* NCCL may read its input at any time until the end. */
void check_input_kept(const Collective &x, const std::vector<char> &sent) {
    const char *from = static_cast<const char *>(x.from);
    const std::vector<Span> written = written_by(x);
    for (const char byte : sent) {
        bool poisoned = false;
        for (const Span span : written)
            poisoned |= from >= span.first && from < span.first + span.bytes;
        if (*from++ != (poisoned ? POISON : byte)) fail_overwritten(x.number);
    }
}

void write_result(const Collective &x) {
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

void finish(const Collective &x) {
    ncclComm &c = *x.comm;
    if (c.ended) return;
    if (!all_posted(c, x.number)) throw Blocked();
    c.unfinished--;
    with_results_shown([&] {
        write_result(x);
        for (const Span span : written_by(x)) hidden.push_back({x.number, span});
    });
}

void show_results_before(long number) {
    with_results_shown([number] {
        while (!hidden.empty() && hidden.front().number < number) hidden.pop_front();
    });
}

bool try_posting(cudaStream_t stream) {
    Lock lock(mutex);
    return run_now(stream);
}

/* A group's collectives run at once, so none sees another's result. Nothing runs in the background,
 * so the call blocks until its part is posted, as NCCL's may. */
void launch_group() {
    if (group.empty()) return;
    ncclComm &c = *group.front().comm;
    const Use use(c);
    cudaStream_t stream = group.front().stream;
    if (setting("NCCL_LATE", 0) && !c.hung) {
        Lock lock(mutex);
        plant_fault(c, c.launches + 1);
        stuck = c.hung;
    }
    for (Collective &x : group) {
        Lock lock(mutex);
        forbid_in_capture("a collective");
        if (x.stream != stream) fail("a group of collectives has several streams");
        if (!on_device(x.from, x.call.bytes) || !on_device(x.to, x.result_bytes))
            fail("NCCL was given memory that is not the device's");
        x.number = c.calls++;
        c.unfinished++;
        enqueue(stream, [x] { start(x); });
    }
    while (!try_posting(stream) && !broken(c)) usleep(500);
    Lock lock(mutex);
    for (const Collective &x : group) enqueue(stream, [x] { finish(x); });
    when_awaited(stream, [end = c.calls] { show_results_before(end); });
    counts.collectives++;
    group.clear();
}

ncclResult_t submit(Collective x) {
    if (x.call.root < 0 || x.call.root >= x.comm->ranks) return ncclInvalidArgument;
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
    const char *shared = getenv("MILLRACE_EMULATOR_NCCL_FOLDER"),
               *temporary = shared ? shared : getenv("TMPDIR");
    snprintf(uniqueId->internal, sizeof uniqueId->internal, "%s/nccl-XXXXXX",
             temporary ? temporary : "/tmp");
    return mkdtemp(uniqueId->internal) ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank) {
    const char *nvls = getenv("NCCL_NVLS_ENABLE");
    if (!nvls || strtol(nvls, nullptr, 10) != setting("NVLS", 0))
        fail("rank %d has NCCL_NVLS_ENABLE %s", rank, nvls ? nvls : "unset");
    sleep(static_cast<unsigned>(setting("NCCL_JOINING", 0)));
    communicator.reset(new ncclComm{commId.internal, rank, nranks});
    ncclComm &c = *(*comm = communicator.get());
    struct {
        char host[HOST_NAME_MAX + 4];
        int ordinal;
    } card = {"", chosen_device};
    gethostname(card.host, sizeof card.host);
    const Call call = {Kind::JOIN, nranks, sizeof card};
    plant_fault(c, c.launches);
    if (!c.hung) post(c, 0, call, &card);
    for (; !all_posted(c, 0); usleep(1000))
        if (planted_error(c) != ncclSuccess) return planted_error(c);
    for (int other = 0; other < nranks; other++)
        if (memcmp(collect(c, 0, other, call).data(), &card, call.bytes) == 0 && other != rank)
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

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
    const Use use(*comm);
    *asyncError = planted_error(*comm);
    return ncclSuccess;
}

/* The collectives in the streams then end, with no result. */
ncclResult_t ncclCommAbort(ncclComm_t comm) {
    const Use use(*comm);
    if (setting("NCCL_STUCK", 0)) hang();
    comm->ended = true;
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    if (comm->unfinished > 0) fail("a communicator was destroyed before its collectives had ended");
    rmdir(comm->folder.c_str());
    return ncclCommAbort(comm);
}

const char *ncclGetErrorString(ncclResult_t result) {
    return result == ncclInvalidArgument      ? "invalid argument"
           : result == ncclUnhandledCudaError ? "unhandled cuda error"
           : result == ncclRemoteError        ? "remote error"
                                              : "system error";
}

const char *ncclGetLastError(ncclComm_t /*comm*/) {
    return last_error;
}
#endif
