/* An LMDB of numbered records, with a description in JSON that is written last. */
#pragma once

#include "common/base/files.h"
#include "common/base/json.h"
#include "common/base/rows.h"

#include <lmdb.h>

bool path_is_lmdb(const char *path);
/* The file that holds the data: an LMDB's data file, or else `path` itself. */
Path path_data_file(const char *path);

/* Read-only and without locks, so any number of processes can open it, anywhere. */
typedef struct {
    Path name; /* for messages */
    json_t *description;
    MDB_env *env;
    MDB_txn *txn;
    MDB_dbi dbi;
    FileStamp stamp;
    char *lowest, *highest; /* of the map, as far as reads have touched it */
    size_t touched;
} Records;

/* `kind` is what the description must say. Closing is safe after a failure, and on {0}. */
bool records_open(Records *records, const char *path, const char *kind, Error *error);
void records_close(Records *records);

/* The value may be unaligned. Resident memory stays bounded however much is read. Fails if the file
 * has been written to since it was opened. */
bool records_get(Records *records, int64_t index, Bytes *value, Error *error);
bool records_refuse(const Records *records, int64_t index, Error *error);

typedef struct {
    Path folder, temporary;
    MDB_env *env;
    Rows pending;
    int64_t stored;
} RecordWriter;

/* The caller keeps other writers away. An earlier store there stays whole until the commit replaces
 * it. Closing is safe after a failure, and on {0}. */
bool record_writer_open(RecordWriter *writer, const char *path, Error *error);
void record_writer_close(RecordWriter *writer);
bool record_writer_add(RecordWriter *writer, Bytes value, Error *error);

/* Adds the version and the kind to the description, and releases it. */
bool record_writer_commit(RecordWriter *writer, const char *kind, json_t *description,
                          Error *error);
