#include "common/nn/captured_graph.h"

void replay_run(Replay *replay, Device *device, void (*work)(const void *argument),
                const void *argument) {
    const Graphs *graphs = device->plain & PLAIN_GRAPHS ? NULL : device->ops->graphs;
    if (graphs && replay->warm && !replay->graph) {
        graphs->begin(device);
        work(argument);
        replay->graph = graphs->end(device);
    }
    if (graphs && replay->graph)
        graphs->launch(device, replay->graph);
    else
        work(argument);
    replay->warm = true;
}

void replay_destroy(Replay *replay, Device *device) {
    if (replay->graph) device->ops->graphs->destroy(device, replay->graph);
    *replay = (Replay){0};
}
