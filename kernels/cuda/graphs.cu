/* CUDA graphs, made by capturing the compute stream. */
#include "kernels/cuda/gpu.cuh"

namespace {

cudaGraphExec_t executable_of(Graph *graph) {
    return reinterpret_cast<cudaGraphExec_t>(graph);
}

void set_recorder(Gpu &gpu, std::thread::id thread) {
    const std::lock_guard<std::mutex> lock(gpu.failing);
    gpu.recorder = thread;
}

void begin(Device *device) {
    Gpu &gpu = gpu_of(device);
    set_recorder(gpu, std::this_thread::get_id());
    /* In this mode a checkpoint's thread may go on waiting for its fences. */
    gpu.check(cudaStreamBeginCapture(gpu.compute(), cudaStreamCaptureModeThreadLocal),
              "starting a capture");
}

Graph *end(Device *device) {
    Gpu &gpu = gpu_of(device);
    cudaGraph_t captured = nullptr;
    cudaGraphExec_t executable = nullptr;
    gpu.check(cudaStreamEndCapture(gpu.compute(), &captured), "ending a capture");
    const bool made = !gpu.halted() &&
                      gpu.check(cudaGraphInstantiate(&executable, captured, 0), "instantiating it");
    set_recorder(gpu, {});
    if (captured) gpu.check(cudaGraphDestroy(captured), "freeing a graph");
    if (made) return reinterpret_cast<Graph *>(executable);

    /* The next launch must not see this error. */
    cudaGetLastError();
    gpu.plain |= PLAIN_GRAPHS;
    if (*gpu.recording_fault)
        warning_add(gpu.warning,
                    "a CUDA graph cannot be recorded (%s), so kernels are launched one by one",
                    gpu.recording_fault);
    *gpu.recording_fault = '\0';
    return nullptr;
}

void launch_graph(Device *device, Graph *graph) {
    Gpu &gpu = gpu_of(device);
    if (!gpu.halted())
        gpu.check(cudaGraphLaunch(executable_of(graph), gpu.compute()), "launching a graph");
}

void destroy(Device *device, Graph *graph) {
    if (graph) gpu_of(device).check(cudaGraphExecDestroy(executable_of(graph)), "freeing a graph");
}

} // namespace

const Graphs cuda_graphs = {begin, end, launch_graph, destroy};
