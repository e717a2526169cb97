// Recording queued work as CUDA graphs, and keeping the most lately used for replay.
//
// NCCL requires all ranks to launch graphs that they recorded together. Every rank replays the same keys in the same
// order, so they record and evict together. Only one may run out of memory, though, so that frees the executable
// graphs and keeps their recordings, from which the rank can make them again alone.
#include "kernels/cuda/core/cuda.cuh"

#include <cstdlib>
#include <cstring>

namespace ts_cuda {

struct graph_cache {
    static constexpr int CAPACITY = 128;
    struct entry {
        cudaGraph_t recording;      // in host memory; null in an unused entry
        cudaGraphExec_t executable; // on the device, or null
        long last_use;
        size_t key_bytes;
        unsigned char key[TS_MAX_GRAPH_KEY_BYTES];
    } entries[CAPACITY];
    long uses;
};

namespace {

void unload(graph_cache::entry &entry) {
    if (entry.executable != nullptr) {
        cudaGraphExecDestroy(entry.executable); // CUDA lets a launch that is under way finish
        entry.executable = nullptr;
    }
}

void forget(graph_cache::entry &entry) {
    unload(entry);
    if (entry.recording != nullptr) {
        cudaGraphDestroy(entry.recording);
    }
    entry = {};
}

// The key's entry, or else the least lately used one, emptied and given that key.
graph_cache::entry &entry_for(graph_cache &cache, const void *key, size_t key_bytes) {
    graph_cache::entry *oldest = cache.entries;
    for (graph_cache::entry &entry : cache.entries) {
        if (entry.recording != nullptr && entry.key_bytes == key_bytes && memcmp(entry.key, key, key_bytes) == 0) {
            return entry;
        }
        oldest = entry.last_use < oldest->last_use ? &entry : oldest;
    }
    forget(*oldest);
    oldest->key_bytes = key_bytes;
    memcpy(oldest->key, key, key_bytes);
    return *oldest;
}

// The graph's memory is taken here, where running out of it can be mended, and not at its first launch.
cudaError_t prepare(gpu *device, cudaGraph_t graph, cudaGraphExec_t *ready) {
    cudaError_t result = cudaGraphInstantiateWithFlags(ready, graph, 0);
    if (result != cudaSuccess) {
        *ready = nullptr;
        return result;
    }
    result = cudaGraphUpload(*ready, device->stream);
    if (result != cudaSuccess) {
        cudaGraphExecDestroy(*ready);
        *ready = nullptr;
    }
    return result;
}

// The cache of tokens may have left little memory, and older graphs can be prepared again.
cudaError_t prepare_making_room(gpu *device, cudaGraph_t graph, cudaGraphExec_t *ready) {
    cudaError_t result = prepare(device, graph, ready);
    if (result != cudaErrorMemoryAllocation) {
        return result;
    }
    device->backend->wait(device);
    for (graph_cache::entry &entry : device->graphs->entries) {
        unload(entry);
    }
    return prepare(device, graph, ready);
}

cudaGraph_t capture(gpu *device, void (*enqueue)(void *), void *context) {
    if (!check(device, cudaStreamBeginCapture(serial_stream(device), cudaStreamCaptureModeThreadLocal),
               "recording a graph")) {
        return nullptr;
    }
    enqueue(context);
    cudaGraph_t graph = nullptr;
    check(device, cudaStreamEndCapture(serial_stream(device), &graph), "recording a graph");
    return graph;
}

// Null if the queue has failed.
cudaGraphExec_t graph_for(ts_device *device, const void *key, size_t key_bytes, void (*enqueue)(void *),
                          void *context) {
    gpu *self = gpu_of(device);
    if (self->graphs == nullptr) {
        self->graphs = static_cast<graph_cache *>(calloc(1, sizeof(graph_cache)));
    }
    if (self->graphs == nullptr) {
        ts_device_fail(device, TS_EXHAUSTED, "out of host memory");
        return nullptr;
    }
    graph_cache::entry &entry = entry_for(*self->graphs, key, key_bytes);
    if (entry.recording == nullptr) {
        entry.recording = capture(self, enqueue, context);
    }
    if (entry.executable == nullptr && device->failure == TS_OK) {
        check(device, prepare_making_room(self, entry.recording, &entry.executable), "preparing a graph");
        device->info.graph_recordings++;
    }
    if (entry.executable == nullptr) {
        forget(entry);
        return nullptr;
    }
    entry.last_use = ++self->graphs->uses;
    return entry.executable;
}

} // namespace

void record(ts_device *device, const void *key, size_t key_bytes, void (*enqueue)(void *), void *context) {
    graph_for(device, key, key_bytes, enqueue, context);
}

void replay(ts_device *device, const void *key, size_t key_bytes, void (*enqueue)(void *), void *context) {
    if (cudaGraphExec_t graph = graph_for(device, key, key_bytes, enqueue, context)) {
        device->info.graph_replays++;
        check(device, cudaGraphLaunch(graph, serial_stream(device)), "launching a graph");
    }
}

void forget_graphs(gpu *device) {
    if (device->graphs != nullptr) {
        for (graph_cache::entry &entry : device->graphs->entries) {
            forget(entry);
        }
        free(device->graphs);
        device->graphs = nullptr;
    }
}

} // namespace ts_cuda
