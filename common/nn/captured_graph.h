/* Runs the same operations again and again: as a graph, on a device that has them. */
#pragma once

#include "kernels/ops.h"

/* It starts as {0}. */
typedef struct {
    bool warm;
    Graph *graph;
} Replay;

/* `work` may call operations only, and must call them with the same arguments every time. It runs
 * by itself the first time, is recorded the second, and is not called after that. */
void replay_run(Replay *replay, Device *device, void (*work)(const void *argument),
                const void *argument);

void replay_destroy(Replay *replay, Device *device);
