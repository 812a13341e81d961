/* One rank of a test of the collectives alone: collectives RANK RANKS TOKEN_FILE [MODE].
 *
 * It checks sums and gathers over slices of every kind, and prints what came of that. The MODE says
 * how the host waits for the last of them. With "abort", a watchdog gives up on one that hangs. */
#include "kernels/device.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { COUNT = 1000, SHARE = 13, SINGLES = 300, MOST_RANKS = 4 };

static int rank, ranks;
static Device *device;
static float *values, host[COUNT];
static Slice slices[2 * MOST_RANKS + 3 + SINGLES];
static int64_t slice_count;

static void add_slice(int64_t gap, int64_t count, int owner) {
    const Slice last = slice_count > 0 ? slices[slice_count - 1] : (Slice){0};
    slices[slice_count++] = (Slice){last.first + last.count + gap, count, owner};
}

/* Equal shares, a remainder, an empty slice, shares out of order, and more than one group holds. */
static void make_slices(void) {
    for (int r = 0; r < ranks; r++) add_slice(r == 0, SHARE, r);
    add_slice(0, 5, ranks - 1);
    add_slice(0, 0, 0);
    for (int r = 0; r < ranks; r++) add_slice(0, SHARE, ranks - 1 - r);
    for (int i = 0; i < SINGLES; i++) add_slice(1, 1 + i % 2, i % ranks);
}

/* Their sum depends on its order. */
static float value_of(int of_rank, int64_t index) {
    return (float)(index % 97 + 1) / (float)(3 + 4 * of_rank);
}

/* Values outside the slices stay as they were, and so do others' slices until they are gathered. */
static bool holds_sums(bool gathered) {
    device->ops->download(device, QUEUE_COLLECTIVE, host, values, sizeof host);
    if (device->ops->finish(device)) return false;
    const Slice *slice = slices, *end = slices + slice_count;
    for (int64_t i = 0; i < COUNT; i++) {
        while (slice < end && i >= slice->first + slice->count) slice++;
        const bool summed = slice < end && i >= slice->first && (gathered || slice->rank == rank);
        float sum = 0;
        for (int r = 0; r < ranks; r++) sum += value_of(r, i);
        if (host[i] != (summed ? sum : value_of(rank, i))) return false;
    }
    return true;
}

static bool slices_work(const Collectives *nccl) {
    make_slices();
    for (int64_t i = 0; i < COUNT; i++) host[i] = value_of(rank, i);
    device->ops->upload(device, QUEUE_COLLECTIVE, values, host, sizeof host);
    nccl->reduce_slices(device, values, slices, slice_count);
    if (!holds_sums(false)) return false;
    nccl->gather_slices(device, values, sizeof *values, slices, slice_count);
    return holds_sums(true) && nccl->wait_count() % 2 == 0;
}

/* A watchdog must see each part end. */
static bool large_broadcast_works(const Collectives *nccl) {
    const size_t bytes = (64 << 20) + 1;
    char *memory = device->ops->allocate(device, bytes), last = (char)(rank == 0);
    if (!memory) return false;
    const uint64_t before = nccl->wait_count();
    device->ops->upload(device, QUEUE_COLLECTIVE, memory + bytes - 1, &last, 1);
    nccl->broadcast(device, memory, bytes);
    device->ops->download(device, QUEUE_COLLECTIVE, &last, memory + bytes - 1, 1);
    const bool ok = !device->ops->finish(device) && last == 1 && nccl->wait_count() == before + 4;
    device->ops->release(device, memory, bytes);
    return ok;
}

static void *wait_for_fence(void *fence) {
    (void)device->ops->fence_wait(device, fence);
    return NULL;
}

/* Each returns only once the collective has ended, or failed. */
static void wait_as(const char *mode) {
    const Ops *ops = device->ops;
    if (strcmp(mode, "fence") == 0) {
        Fence *fence = ops->fence_create(device);
        ops->fence_place(device, QUEUE_COLLECTIVE, fence);
        pthread_t thread;
        if (pthread_create(&thread, NULL, wait_for_fence, fence) == 0) pthread_join(thread, NULL);
        ops->fence_destroy(device, fence);
    } else if (strcmp(mode, "release") == 0) {
        ops->release(device, values, sizeof host);
        values = NULL;
    } else if (strcmp(mode, "download") == 0) {
        ops->download(device, QUEUE_COLLECTIVE, host, values, sizeof host);
    } else {
        (void)ops->finish(device);
    }
}

/* Gives up once the collective that is to hang is outstanding. */
static void *watch(void *collectives) {
    const Collectives *nccl = collectives;
    const char *setting = getenv("MILLRACE_EMULATOR_NCCL_HANG");
    const uint64_t hung = setting ? strtoull(setting, NULL, 10) : 1;
    while (nccl->wait_count() != 2 * hung - 1) usleep(1000);
    nccl->abort("it is overdue");
    return NULL;
}

/* Rank 0 writes the token to a file, which the others wait for. */
static const char *join(const Collectives *nccl, const char *path) {
    UniqueId token;
    const char *why = nccl->get_unique_id(device, rank == 0 ? &token : NULL);
    for (size_t done = 0; !why && done != 1; usleep(1000)) {
        FILE *file = fopen(path, rank == 0 ? "we" : "re");
        if (!file) continue;
        done = rank == 0 ? fwrite(&token, sizeof token, 1, file)
                         : fread(&token, sizeof token, 1, file);
        fclose(file);
    }
    return why ? why : nccl->join(device, &token, rank, ranks);
}

int main(int argc, char **argv) {
    if (argc < 4) return 2;
    rank = (int)strtol(argv[1], NULL, 10);
    ranks = (int)strtol(argv[2], NULL, 10);
    const char *mode = argc > 4 ? argv[4] : "slices", *why = "too many ranks";
    char name[16];
    snprintf(name, sizeof name, "cuda:%d", rank);
    if (ranks <= MOST_RANKS)
        device = device_open(&(DeviceRequest){.name = name, .unchecked = true}, &why);
    if (!device) return puts(why), 2;

    const Collectives *nccl = device->ops->collectives;
    pthread_t watchdog;
    if (strcmp(mode, "abort") == 0 && pthread_create(&watchdog, NULL, watch, (void *)nccl) != 0)
        return 2;
    values = device->ops->allocate(device, sizeof host);
    const bool joined = !join(nccl, argv[3]), closing = strcmp(mode, "close") == 0;
    if (joined && strcmp(mode, "slices") == 0) {
        puts(slices_work(nccl) ? "right" : "wrong");
    } else if (joined && strcmp(mode, "large") == 0) {
        puts(large_broadcast_works(nccl) ? "right" : "wrong");
    } else if (joined) {
        nccl->broadcast(device, values, sizeof host);
        if (!closing) wait_as(mode);
    }
    if (!closing) {
        why = device->ops->finish(device);
        printf("device: %s\n", why ? why : "works");
        device->ops->release(device, values, sizeof host);
    }
    device_close(device);
    printf("restart: %s\n", nccl->failure() ? nccl->failure() : "no");
    return 0;
}
