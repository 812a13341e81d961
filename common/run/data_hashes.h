/* digests.json: a run's data, identified by all its content.
 *
 * A store is listed by its stamp (inode, size and times), and hashed once for each stamp. So a
 * check costs nothing while the files are untouched, and a copy is recognised by reading it. The
 * hash is of the ids alone, under any header. Threads may share one Digests, except in
 * digests_learn, digests_compare, digests_named and digests_recall, which take no lock. */
#pragma once

#include "common/base/json.h"
#include "common/base/path.h"
#include "common/config/config.h"

#define DIGESTS_FILE "digests.json"

typedef enum { DATA_TRAIN, DATA_VAL, DATA_FLORES, DATA_KINDS } DataKind;
extern const char *const data_kind_keys[DATA_KINDS];

typedef struct Digests Digests;

/* From a folder's file, or empty where it has none or `folder` is NULL. */
Digests *digests_read(const char *folder, Error *error);
bool digests_write(Digests *digests, const char *folder, Error *error);
void digests_close(Digests *digests);

/* Takes over the other's hashes, so that those files are not read again. */
void digests_learn(Digests *digests, Digests *other);

/* Makes a list of stores and patterns the data of this kind, reading none of it. */
bool digests_list(Digests *digests, DataKind kind, const char *list, Error *error);
bool digests_lists(Digests *digests, DataKind kind);

/* Hashes what of that same list has no hash yet, unless it is over `most` bytes. Fails on a file
 * that has changed since it was listed, and with STOPPED once cancelled. */
bool digests_hash(Digests *digests, DataKind kind, const char *list, int64_t most, Error *error);
void digests_cancel(Digests *digests);

/* All of it, for a command that must wait: shows its progress, and heeds a request to stop. */
bool digests_hash_here(Digests *digests, DataKind kind, const char *list, Error *error);

/* The digest of all the data of a kind, or 0 while that is not known. */
uint64_t digests_get(Digests *digests, DataKind kind);

/* For data that is no store here. `name`, from digest_name, says which data it is meant to be. */
void digests_set(Digests *digests, DataKind kind, const char *name, uint64_t digest);
Path digest_name(const Config *config, DataKind kind);
/* What was set under that name, or 0. */
uint64_t digests_named(Digests *digests, DataKind kind, const char *name);

/* The hash of text or pairs that are not yet a store, by their raw_stamp; 0 if it is not known. */
uint64_t digests_recall(Digests *digests, uint64_t stamp);
void digests_remember(Digests *digests, DataKind kind, uint64_t stamp, uint64_t hash);

typedef enum { DATA_SAME, DATA_DIFFERENT, DATA_UNKNOWN } DataMatch;

/* Lists `list` in `now`, and compares it with what `earlier` lists, reading only files that have
 * been touched. It is unknown where they were touched before they were ever hashed. */
bool digests_compare(Digests *now, Digests *earlier, DataKind kind, const char *list,
                     DataMatch *match, Error *error);

/* How often the data that ranks a run's weights has been edited. Scores from before and after do
 * not compare. */
int64_t digests_edits(Digests *digests);
void digests_set_edits(Digests *digests, int64_t edits);

/* Of all the sentences that eval.flores stands for. */
bool digest_flores(const Config *config, uint64_t *digest, Error *error);
