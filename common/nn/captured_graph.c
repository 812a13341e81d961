#include "common/nn/captured_graph.h"

void captured_graph_run(CapturedGraph *captured, Device *device, void (*work)(const void *argument),
                        const void *argument) {
    const Graphs *graphs = device->plain & PLAIN_GRAPHS ? NULL : device->ops->graphs;
    if (graphs && captured->warm && !captured->graph) {
        graphs->begin(device);
        work(argument);
        captured->graph = graphs->end(device);
    }
    if (graphs && captured->graph)
        graphs->launch(device, captured->graph);
    else
        work(argument);
    captured->warm = true;
}

void captured_graph_destroy(CapturedGraph *captured, Device *device) {
    if (captured->graph) device->ops->graphs->destroy(device, captured->graph);
    *captured = (CapturedGraph){0};
}
