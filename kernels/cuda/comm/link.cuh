// A link: the memory through which the GPUs of one host sum a row in two hops.
//
// A team of threads holds a row as the norm's kernel does. It is cut into segments of half a warp's quads, and segment
// s belongs to rank s % ranks. In hop 0 every rank gives each segment to its owner, and in hop 1 the owner gives the
// sum to all. A warp deals only with the same warp of the other ranks. One rank's segments, one after another, are a
// slice.
//
// A channel carries one row at a time, between the same team of threads on every rank, and takes its LINK_SLOTS in
// turn. No flag follows the data: an empty word is all ones, which arithmetic never gives, and the reader polls until
// none is. Once a rank has finished a turn, every rank has finished the turn before. So in turn t it may empty its own
// memory of the slot of turn t - 2. It fences before turn t + 5, and nobody uses that slot again without its data of
// that turn.
#pragma once

#include "kernels/cuda/rows/norm.cuh"
#include "kernels/runtime/transport.h"

namespace ts_cuda {

constexpr int LINK_CHANNELS = 32, LINK_SLOTS = 8, LINK_TURNS_A_FENCE = 4;
constexpr int EMPTY_BYTE = 0xff;
constexpr int SEGMENT_LANES = WARP / 2, SEGMENT_COLUMNS = SEGMENT_LANES * QUAD;

// What the kernel needs. Each pointer is to a slice in channel 0's slot 0, and the ways differ only in where they
// point.
struct link_routes {
    char *parts_to[TS_MAX_RANKS];         // hop 0, by owner
    const char *parts_from[TS_MAX_RANKS]; // by rank
    char *sums_to[TS_MAX_RANKS];          // hop 1: the first `sum_copies`
    const char *sums_from[TS_MAX_RANKS];  // by owner
    int sum_copies;
    char *own; // the whole of the slot that this rank empties
    int slot_bytes;
    bool is_in_host_memory; // `own` is
    int rank, ranks;
    int *turns; // by channel, in device memory: the next slot, or negative once a rank has been given up on
};

ts_status open_link(ts_collective *collective, const ts_sum_setup *setup, ts_link **out);
ts_status open_local_links(ts_collective *const *collectives, int count, const ts_sum_setup *setup, ts_link **out);
void close_link(ts_collective *collective, ts_link *link);
void sum_over_link(ts_collective *collective, const ts_link *link, const ts_sum_params *sum,
                   const ts_norm_params *norm);

} // namespace ts_cuda

struct ts_link {
    ts_cuda::link_routes routes;
    int width;
    ts_dtype wire;
    bool shares_gpu; // with the kernels of other ranks, at the same time

    // What close_link gives back. Each may be null.
    void *device_memory;
    void *peer_memory[TS_MAX_RANKS];
    void *host_memory;
    size_t host_bytes;
    bool is_pinned;
};
