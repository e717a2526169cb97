// The memory of links, and how ranks come to share it: CUDA IPC for a GPU's, and /dev/shm for the host's.
#include "kernels/cuda/comm/link.cuh"

#include "kernels/base/shared_memory.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <sys/mman.h>

namespace ts_cuda {
namespace {

// Each rank has a region of every channel's slots. A slot has a slice for each rank in hop 0. In hop 1 a pushing
// rank's has as many again, and any other has only the one that it shares.
struct link_layout {
    ts_sum_way way;
    int ranks;
    size_t slice_bytes;

    link_layout(const ts_sum_setup &setup, int ranks)
        : way(setup.way), ranks(ranks),
          slice_bytes(ts_ceil_div(setup.width, ranks * SEGMENT_COLUMNS) * ts_dtype_size(setup.wire) * SEGMENT_COLUMNS) {
    }

    size_t slot_bytes() const {
        return (way == TS_SUM_PUSH ? 2 * ranks : ranks + 1) * slice_bytes;
    }

    size_t region_bytes() const {
        return slot_bytes() * LINK_CHANNELS * LINK_SLOTS;
    }

    // Where the hop's slice from `sender` to `receiver` lies.
    char *place(char *const *regions, int hop, int sender, int receiver) const {
        return way == TS_SUM_PUSH ? regions[receiver] + (hop * ranks + sender) * slice_bytes
                                  : regions[sender] + (hop == 0 ? receiver : ranks) * slice_bytes;
    }

    // Each rank pushes its sums to the next first, so that they do not all write to one at once.
    void lay_routes(link_routes &routes, char *const *regions) const {
        const int own = routes.rank;
        for (int peer = 0; peer < ranks; peer++) {
            routes.parts_to[peer] = place(regions, 0, own, peer);
            routes.parts_from[peer] = place(regions, 0, peer, own);
            routes.sums_to[peer] = place(regions, 1, own, (own + 1 + peer) % ranks);
            routes.sums_from[peer] = place(regions, 1, peer, own);
        }
        routes.sum_copies = way == TS_SUM_PUSH ? ranks : 1;
        routes.own = regions[own];
        routes.slot_bytes = int(slot_bytes());
        routes.is_in_host_memory = way == TS_SUM_HOST;
    }
};

ts_status attempt(cudaError_t result, const char *doing) {
    return result == cudaSuccess
               ? TS_OK
               : TS_FAIL(TS_UNAVAILABLE, "CUDA failed while %s: %s", doing, cudaGetErrorString(result));
}

// Gives the link its turns, and after them `bytes` of empty device memory.
constexpr size_t TURNS_BYTES = 256;
static_assert(LINK_CHANNELS * sizeof(int) <= TURNS_BYTES);

char *region_of(void *device_memory) {
    return static_cast<char *>(device_memory) + TURNS_BYTES;
}

ts_status create(ts_collective *collective, const ts_sum_setup &setup, size_t bytes, ts_link **out) {
    if (setup.width % QUAD != 0 || setup.width > MOST_HELD_COLUMNS) {
        return TS_FAIL(TS_UNSUPPORTED, "a link takes widths up to %d that are a multiple of %d", MOST_HELD_COLUMNS,
                       QUAD);
    }
    ts_link *link = *out = static_cast<ts_link *>(calloc(1, sizeof(ts_link)));
    if (link == nullptr) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    link->width = setup.width;
    link->wire = setup.wire;
    link->routes.rank = collective->membership.rank;
    link->routes.ranks = collective->membership.ranks;
    cudaStream_t stream = serial_stream(collective->device);
    TS_TRY(attempt(cudaMalloc(&link->device_memory, TURNS_BYTES + bytes), "allocating"));
    link->routes.turns = static_cast<int *>(link->device_memory);
    TS_TRY(attempt(cudaMemsetAsync(link->device_memory, 0, TURNS_BYTES, stream), "clearing"));
    TS_TRY(attempt(cudaMemsetAsync(region_of(link->device_memory), EMPTY_BYTE, bytes, stream), "clearing"));
    return ts_device_sync(collective->device);
}

ts_status pin(ts_link &link, char **on_device) {
    TS_TRY(attempt(cudaHostRegister(link.host_memory, link.host_bytes, cudaHostRegisterMapped), "pinning memory"));
    link.is_pinned = true;
    return attempt(cudaHostGetDevicePointer(reinterpret_cast<void **>(on_device), link.host_memory, 0),
                   "pinning memory");
}

// What a rank tells the others, so that they can reach its region.
union invitation {
    cudaIpcMemHandle_t handle;
    char name[sizeof(cudaIpcMemHandle_t)];
};

ts_status invite(ts_collective *collective, const ts_sum_setup &setup, const link_layout &layout, ts_link **link,
                 invitation *out) {
    if (setup.way == TS_SUM_HOST) {
        TS_TRY(create(collective, setup, 0, link));
        return ts_shared_memory_name(out->name, sizeof out->name);
    }
    TS_TRY(create(collective, setup, layout.region_bytes(), link));
    return attempt(cudaIpcGetMemHandle(&out->handle, (*link)->device_memory), "offering its memory");
}

ts_status reach_peers(ts_link &link, const invitation *all, char **regions) {
    for (int peer = 0; peer < link.routes.ranks; peer++) {
        const bool is_own = peer == link.routes.rank;
        TS_TRY(is_own ? TS_OK
                      : attempt(cudaIpcOpenMemHandle(&link.peer_memory[peer], all[peer].handle,
                                                     cudaIpcMemLazyEnablePeerAccess),
                                "reaching a peer's memory"));
        regions[peer] = region_of(is_own ? link.device_memory : link.peer_memory[peer]);
    }
    return TS_OK;
}

ts_status pin_regions(ts_link &link, const link_layout &layout, char **regions) {
    TS_TRY(pin(link, &regions[0]));
    for (int rank = 1; rank < layout.ranks; rank++) {
        regions[rank] = regions[0] + rank * layout.region_bytes();
    }
    return TS_OK;
}

ts_status reach_host(ts_link &link, const link_layout &layout, const char *name, char **regions) {
    link.host_bytes = layout.ranks * layout.region_bytes();
    TS_TRY(ts_shared_memory_map(name, link.host_bytes, &link.host_memory));
    memset(static_cast<char *>(link.host_memory) + link.routes.rank * layout.region_bytes(), EMPTY_BYTE,
           layout.region_bytes());
    return pin_regions(link, layout, regions);
}

ts_status connect(ts_collective *collective, const ts_sum_setup &setup, ts_link **link) {
    const link_layout layout(setup, collective->membership.ranks);
    invitation own = {};
    invitation all[TS_MAX_RANKS];
    TS_TRY(ts_collective_agree(collective, invite(collective, setup, layout, link, &own)));
    TS_TRY(ts_collective_share(collective, all, &own, sizeof own));
    char *regions[TS_MAX_RANKS] = {};
    if (setup.way == TS_SUM_HOST) {
        all[0].name[sizeof all[0].name - 1] = '\0';
        const ts_status status = ts_collective_agree(collective, reach_host(**link, layout, all[0].name, regions));
        ts_shared_memory_unlink(all[0].name);
        TS_TRY(status);
    } else {
        TS_TRY(ts_collective_agree(collective, reach_peers(**link, all, regions)));
    }
    layout.lay_routes((*link)->routes, regions);
    return TS_OK;
}

ts_status map_privately(ts_link &link, size_t bytes, int filling) {
    void *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    link.host_memory = memset(memory, filling, bytes);
    link.host_bytes = bytes;
    return TS_OK;
}

// The rank pushes what is for its peers to host memory, and reads theirs from the same place. It empties its own
// memory, as pushing does, and never the host's. So a warp waits for what it wrote itself, but may read another warp's
// stale.
ts_status connect_to_mirror(ts_collective *collective, ts_sum_setup setup, ts_link **link) {
    setup.way = TS_SUM_PUSH;
    const link_layout layout(setup, collective->membership.ranks);
    TS_TRY(create(collective, setup, layout.region_bytes(), link));
    TS_TRY(map_privately(**link, layout.region_bytes(), 0));
    char *mirror;
    TS_TRY(pin(**link, &mirror));
    link_routes &routes = (*link)->routes;
    char *regions[TS_MAX_RANKS] = {};
    std::fill_n(regions, layout.ranks, region_of((*link)->device_memory));
    layout.lay_routes(routes, regions);
    for (int i = 0; i < layout.ranks - 1; i++) {
        const int peer = (routes.rank + 1 + i) % layout.ranks;
        routes.parts_from[peer] = routes.parts_to[peer] = mirror + peer * layout.slice_bytes;
        routes.sums_from[peer] = routes.sums_to[i] = mirror + (layout.ranks + peer) * layout.slice_bytes;
    }
    return TS_OK;
}

ts_status connect_threads(ts_collective *const *collectives, int ranks, const ts_sum_setup &setup, ts_link **links) {
    const link_layout layout(setup, ranks);
    char *regions[TS_MAX_RANKS] = {};
    for (int rank = 0; rank < ranks; rank++) {
        TS_TRY(create(collectives[rank], setup, layout.region_bytes(), &links[rank]));
        links[rank]->shares_gpu = true;
        regions[rank] = region_of(links[rank]->device_memory);
    }
    if (setup.way == TS_SUM_HOST) {
        TS_TRY(map_privately(*links[0], ranks * layout.region_bytes(), EMPTY_BYTE));
        TS_TRY(pin_regions(*links[0], layout, regions));
    }
    for (int rank = 0; rank < ranks; rank++) {
        layout.lay_routes(links[rank]->routes, regions);
    }
    return TS_OK;
}

} // namespace

ts_status open_link(ts_collective *collective, const ts_sum_setup *setup, ts_link **out) {
    ts_link *link = nullptr;
    const ts_status status = connect(collective, *setup, &link);
    if (status != TS_OK) {
        close_link(collective, link);
    }
    *out = status == TS_OK ? link : nullptr;
    return status;
}

ts_status open_local_links(ts_collective *const *collectives, int count, const ts_sum_setup *setup, ts_link **out) {
    if (!ts_is_link(setup->way) || (count != 1 && count != collectives[0]->membership.ranks)) {
        return TS_FAIL(TS_INVALID, "a local link is of one rank or all, and pushes, pulls or goes through the host");
    }
    std::fill_n(out, count, nullptr);
    const ts_status status =
        count == 1 ? connect_to_mirror(collectives[0], *setup, out) : connect_threads(collectives, count, *setup, out);
    for (int i = 0; i < count && status != TS_OK; i++) {
        close_link(collectives[i], out[i]);
    }
    return status;
}

void close_link(ts_collective *collective, ts_link *link) {
    if (link != nullptr && !gpu_of(collective->device)->stranded) {
        for (void *memory : link->peer_memory) {
            if (memory != nullptr) {
                cudaIpcCloseMemHandle(memory);
            }
        }
        cudaFree(link->device_memory);
        if (link->is_pinned) {
            cudaHostUnregister(link->host_memory);
        }
        if (link->host_memory != nullptr) {
            munmap(link->host_memory, link->host_bytes);
        }
    }
    free(link);
}

} // namespace ts_cuda
