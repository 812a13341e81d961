/* An LMDB of numbered records, with a description in JSON that is written last. A store that is
 * incomplete, damaged or of another kind is BAD_INPUT. Closing is safe on {0}. */
#pragma once

#include "common/base/files.h"
#include "common/base/json.h"
#include "common/base/rows.h"

#include <lmdb.h>

/* A store has the first version that can describe it. Only pairs need the second. */
enum { FIRST_STORE_VERSION = 1, STORE_VERSION = 2 };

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
} LmdbReader;

/* `kind` is what the description must say. */
bool lmdb_reader_open(LmdbReader *records, const char *path, const char *kind, Error *error);
void lmdb_reader_close(LmdbReader *records);

/* The value is borrowed until the store is closed, and may be unaligned. Resident memory stays
 * bounded however much is read. Fails if the file has been written to since it was opened. */
bool lmdb_reader_get(LmdbReader *records, int64_t index, Bytes *value, Error *error);

/* Fails, saying that this record is damaged. */
bool lmdb_reader_refuse(const LmdbReader *records, int64_t index, Error *error);

typedef struct {
    Path folder, temporary;
    MDB_env *env;
    Rows pending;
    int64_t stored;
} LmdbWriter;

/* The caller keeps other writers away. An earlier store there stays whole until the commit. */
bool lmdb_writer_open(LmdbWriter *writer, const char *path, Error *error);
void lmdb_writer_close(LmdbWriter *writer);
bool lmdb_writer_add(LmdbWriter *writer, Bytes value, Error *error);

/* Adds the kind to the description, and the first version unless it has one. Releases it. */
bool lmdb_writer_commit(LmdbWriter *writer, const char *kind, json_t *description, Error *error);
