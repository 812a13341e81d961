#include "common/metrics/spool.h"

#include "common/base/path.h"
#include "common/net/message.h"

#include <fcntl.h>
#include <unistd.h>

/* Followed by MessagePack maps, end to end. */
typedef struct {
    char magic[8]; /* its last character is the format's version */
    int64_t attempt;
} Header;

static const Header blank = {{'M', 'R', 'S', 'P', 'O', 'O', 'L', '1'}, 0};

enum { PEEK_BYTES = 256 << 10, MAX_RECORD = 16 << 20 };

static void read_records(const Spool *spool, int64_t from, size_t most, Buffer *records) {
    size_t size = (size_t)(spool->end - from) < most ? (size_t)(spool->end - from) : most;
    buffer_clear(records);
    char *data = buffer_extend(records, size);
    ssize_t got = data ? pread(spool->descriptor, data, size, from) : 0;
    Bytes rest = {data, got > 0 ? (size_t)got : 0};
    msgpack_unpacked unpacked;
    msgpack_unpacked_init(&unpacked);
    while (rest.size > 0 && message_unpack(&unpacked, &rest)) continue;
    msgpack_unpacked_destroy(&unpacked);
    records->size = data ? (size_t)(rest.data - data) : 0;
}

static void read_some(const Spool *spool, int64_t from, Buffer *records) {
    read_records(spool, from, PEEK_BYTES, records);
    if (records->size == 0 && from < spool->end) read_records(spool, from, MAX_RECORD, records);
}

bool spool_open(Spool *spool, const char *path, Error *error) {
    *spool =
        (Spool){open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666), 0, sizeof(Header), sizeof(Header)};
    if (spool->descriptor < 0) return FAIL_ERRNO(error, FAILURE, "%s", path_short(path));
    Header header;
    const size_t last = sizeof blank.magic - 1;
    bool ours = pread(spool->descriptor, &header, sizeof header, 0) == sizeof header &&
                memcmp(header.magic, blank.magic, last) == 0;
    if (ours && header.magic[last] != blank.magic[last]) {
        close(spool->descriptor);
        spool->descriptor = -1;
        return FAIL(error, BAD_INPUT,
                    "%s has format version %c, and this Millrace reads version %c; use the release "
                    "that wrote it",
                    path_short(path), header.magic[last], blank.magic[last]);
    }
    if (ours && header.attempt > 0 && header.attempt < INT32_MAX) {
        spool->attempt = header.attempt + 1;
        spool->end = lseek(spool->descriptor, 0, SEEK_END);
    }
    /* A crash may have torn the last record. */
    Buffer records = {0};
    int64_t whole = spool->head;
    do {
        read_some(spool, whole, &records);
        whole += (int64_t)records.size;
    } while (records.size > 0);
    bool failed = records.failed;
    buffer_free(&records);
    spool->end = whole;
    return (!failed && ftruncate(spool->descriptor, whole) == 0) ||
           FAIL_ERRNO(error, FAILURE, "%s", path_short(path));
}

bool spool_set_attempt(Spool *spool, int64_t attempt, Error *error) {
    Header header = blank;
    header.attempt = spool->attempt = attempt;
    /* Synced, since the logger would take a repeated attempt's records for duplicates. */
    return (pwrite(spool->descriptor, &header, sizeof header, 0) == sizeof header &&
            fdatasync(spool->descriptor) == 0) ||
           FAIL_ERRNO(error, FAILURE, "cannot write the metrics spool");
}

static void empty(Spool *spool) {
    if (ftruncate(spool->descriptor, sizeof(Header)) == 0)
        spool->head = spool->end = sizeof(Header);
}

void spool_close(Spool *spool) {
    if (spool->descriptor < 0) return;
    if (spool->head == spool->end) empty(spool);
    close(spool->descriptor);
    spool->descriptor = -1;
}

bool spool_append(Spool *spool, Bytes record) {
    for (size_t done = 0; done < record.size;) {
        ssize_t written = pwrite(spool->descriptor, record.data + done, record.size - done,
                                 spool->end + (off_t)done);
        if (written < 0) return false;
        done += (size_t)written;
    }
    spool->end += (int64_t)record.size;
    return true;
}

bool spool_sync(const Spool *spool) {
    return spool->head == spool->end || fdatasync(spool->descriptor) == 0;
}

void spool_peek(Spool *spool, Buffer *records) {
    read_some(spool, spool->head, records);
}

void spool_pop(Spool *spool, size_t size) {
    spool->head += (int64_t)size;
    if (spool->head == spool->end && spool->end > PEEK_BYTES) empty(spool);
}
