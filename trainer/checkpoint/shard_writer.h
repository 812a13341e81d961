/* One rank's files of a checkpoint: its turns among the files of weights, and the moments that it
 * owns. They are written from a copy on another thread where the plan has room for one, and
 * otherwise straight from the device. The ranks then tell each other what they wrote, and compare
 * their weights.
 *
 * Only the training thread calls it. It borrows all that it is opened with. */
#pragma once

#include "common/checkpoint/manifest.h"
#include "common/run/role.h"
#include "trainer/distributed/grad_sync.h"

typedef struct ShardWriter ShardWriter;

typedef struct {
    Progress progress; /* what the device decides is filled in from there */
    bool resumable, needs_eval, snapshot;
    /* Training has ended, so it needs no copy. Any other save of a skipped step is not made
     * resumable, since weights that give NaN must not push the good checkpoints out. */
    bool is_final;
    bool known_good; /* it needs no later step to vouch for it */
} Save;

static inline bool save_has_files(const Save *save) {
    return save->resumable || save->needs_eval || save->snapshot;
}

static inline bool save_has_moments(const Save *save, const Config *config) {
    return save->resumable || (save->snapshot && config->checkpoint.snapshot_resumable);
}

/* What all the ranks have done. */
typedef struct {
    Save save;
    Path folder; /* within checkpoints/.writing; no other save has it, in any attempt */
    bool ok;
    Error error;
    const WrittenFile *files;
    size_t file_count;
    bool from_copy;
    double start; /* of the writing */
    double stall; /* seconds for which training was held up before that */
} WrittenShards;

/* Is called on the thread that wrote them. */
typedef void ShardsWritten(void *listener, const WrittenShards *shards);

/* `comm` and `sync` are NULL for a lone trainer. */
ShardWriter *shard_writer_open(const Role *role, const Communicator *comm, GradSync *sync,
                               const Model *model, Error *error);
void shard_writer_close(ShardWriter *writer);

/* Every rank calls it between the same two steps, and the others pass NULL for the rest. It waits
 * for the save before. */
void shard_writer_save(ShardWriter *writer, const Save *save, ShardsWritten *written,
                       void *listener);

/* Holds back what the device is asked from now on until the last save has its copy. Forward and
 * backward passes leave the weights alone, so only an update need follow this. */
void shard_writer_await_copy(ShardWriter *writer);

/* Whether the last save has ended, its listener's part included. With `wait`, it has. */
bool shard_writer_idle(ShardWriter *writer, bool wait);
