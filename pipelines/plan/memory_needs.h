/* What some settings would take of this machine's memory, and whether there is so much. */
#pragma once

#include "common/nn/device.h"
#include "pipelines/plan/checks.h"

/* Where a role computes. Of a GPU, also the bytes that are free, and all that it has. */
typedef struct {
    Device *device;
    double free, total;
} DeviceMemory;

/* It points into itself, so a copy lasts only as long as it does. */
typedef struct {
    const Checks *checks;
    DeviceMemory trainer, evaluator; /* the evaluator's device is NULL without one */
    Device planned;                  /* stands in for a GPU of another machine */
    double host_free, host_total;
    int64_t ranks;               /* on this machine */
    double copies, largest_copy; /* theirs, for a checkpoint in the background */
} Host;

/* What the needs are set against. Only the first changes from one start to the next. */
typedef enum {
    ROOM_FREE,
    ROOM_TOTAL, /* most of the card, or of what the machine or the cgroup has */
    ROOM_AMPLE, /* less of the host's, which must also hold a background checkpoint's copy */
} Room;

typedef struct {
    MemoryPlan parts;         /* with the copies that a background checkpoint would add */
    const char *short_of;     /* NULL if it fits */
    double needed, available; /* of that */
    const Device *gpu;        /* where that is a GPU's */
} Needs;

/* Closing is safe after a failure. */
bool host_open(Host *host, const Checks *checks, Error *error);
void host_close(const Host *host);

/* One more device, for the caller to put in a role's place or to close. */
bool host_open_device(Host *host, DeviceMemory *place, DeviceOptions options, Error *error);
void host_close_device(const Host *host, const DeviceMemory *place);

/* The settings are the run's but for their ranks, sharding and split, of which nothing is auto. */
Needs needs_of(const Host *host, const Config *config, Room room);

static inline bool host_holds(const Host *host, Config config, Room room) {
    return !needs_of(host, &config, room).short_of;
}

/* The most samples that a micro-batch may have, whatever the memory. */
int64_t largest_batch(const Config *config);

/* Keeps a micro-batch within one message. */
enum { MAX_BATCH_TOKENS = 1 << 22 };
