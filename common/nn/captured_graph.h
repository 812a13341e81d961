/* Runs the same operations again and again: as a graph, on a device that has them. */
#pragma once

#include "kernels/ops.h"

/* It starts as {0}. */
typedef struct {
    bool warm;
    Graph *graph;
} CapturedGraph;

/* `work` may call operations only, and must call them with the same arguments every time. It runs
 * by itself the first time, is recorded the second, and is not called after that. */
void captured_graph_run(CapturedGraph *captured, Device *device, void (*work)(const void *argument),
                        const void *argument);

void captured_graph_destroy(CapturedGraph *captured, Device *device);
