/* Joining the ranks, and moving bytes among them. The sums are in sums.c. */
#include "kernels/base/arithmetic.h"
#include "kernels/runtime/transport.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/statvfs.h>

ts_status ts_with_advice(ts_device *device, int ranks, ts_status status) {
    if (status == TS_OK) {
        return TS_OK;
    }
    char advice[TS_ADVICE_BYTES];
    ts_collective_advice(device->info.kind, ranks, advice);
    return TS_FAIL(status, "%s; %s", ts_error_message(), advice);
}

static ts_status check_membership(const ts_membership *membership) {
    if (membership->ranks < 2 || membership->ranks > TS_MAX_RANKS || membership->rank < 0 ||
        membership->rank >= membership->ranks) {
        return TS_FAIL(TS_INVALID, "cannot be rank %d of %d: a collective has 2 to %d ranks", membership->rank,
                       membership->ranks, TS_MAX_RANKS);
    }
    return TS_OK;
}

ts_status ts_collective_invite(ts_device *device, const ts_membership *membership, ts_ticket *out) {
    TS_TRY(check_membership(membership));
    *out = (ts_ticket){0};
    return device->backend->transport->invite(device, membership, out);
}

ts_status ts_collective_join(ts_device *device, const ts_membership *membership, const ts_ticket *ticket,
                             ts_collective **out) {
    TS_TRY(check_membership(membership));
    return ts_with_advice(device, membership->ranks, device->backend->transport->join(device, membership, ticket, out));
}

ts_status ts_collective_create_absent(ts_device *device, int rank, int ranks, ts_collective **out) {
    ts_membership membership = {.rank = rank, .ranks = ranks, .others_absent = true};
    TS_TRY(check_membership(&membership));
    *out = malloc(sizeof **out);
    if (*out == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    **out = (ts_collective){.device = device, .membership = membership};
    return TS_OK;
}

ts_status ts_collective_link_locally(ts_collective *const *collectives, int count, const ts_sum_setup *setup) {
    const ts_link_operations *operations = ts_transport_of(collectives[0])->links;
    if (operations == NULL) {
        return TS_FAIL(TS_UNSUPPORTED, "only a GPU's sums can cross a link");
    }
    ts_link *links[TS_MAX_RANKS];
    TS_TRY(operations->open_locally(collectives, count, setup, links));
    for (int i = 0; i < count; i++) {
        collectives[i]->links[setup->way] = links[i];
        collectives[i]->patience_seconds = setup->patience_seconds;
        for (int size = 0; size < TS_SUM_SIZES; size++) {
            collectives[i]->ways[size] = setup->way;
        }
    }
    return TS_OK;
}

void ts_collective_close_link(ts_collective *collective, ts_sum_way way) {
    if (collective->links[way] != NULL) {
        ts_transport_of(collective)->links->close(collective, collective->links[way]);
        collective->links[way] = NULL;
    }
}

void ts_collective_destroy(ts_collective *collective) {
    if (collective == NULL) {
        return;
    }
    for (ts_sum_way way = TS_SUM_PUSH; ts_is_link(way); way++) {
        ts_collective_close_link(collective, way);
    }
    if (collective->membership.others_absent) {
        free(collective);
    } else {
        ts_transport_of(collective)->destroy(collective);
    }
}

static void exchange(ts_collective *collective, void *out, const void *in, size_t in_step, size_t bytes) {
    if (collective->device->failure == TS_OK && bytes > 0) {
        ts_transport_of(collective)->exchange(collective, out, in, in_step, bytes);
    }
}

/* Each copy doubles what is there. */
static void repeat(ts_device *device, char *out, const void *in, size_t bytes, int times) {
    ts_device_copy(device, out, in, bytes);
    for (int done = 1; done < times; done *= 2) {
        ts_device_copy(device, out + done * bytes, out, ts_min(done, times - done) * bytes);
    }
}

void ts_collective_all_gather(ts_collective *collective, void *out, const void *in, size_t bytes) {
    if (collective->membership.others_absent) {
        repeat(collective->device, out, in, bytes, collective->membership.ranks);
    } else {
        exchange(collective, out, in, 0, bytes);
    }
}

void ts_collective_all_to_all(ts_collective *collective, void *out, const void *in, size_t step, size_t bytes) {
    const ts_membership *membership = &collective->membership;
    if (membership->others_absent) {
        repeat(collective->device, out, (const char *)in + membership->rank * step, bytes, membership->ranks);
    } else {
        exchange(collective, out, in, step, bytes);
    }
}

ts_status ts_collective_share(ts_collective *collective, void *all, const void *own, size_t bytes) {
    ts_device *device = collective->device;
    size_t all_bytes = collective->membership.ranks * bytes;
    ts_arena *arena;
    TS_TRY(ts_arena_create(device, &arena));
    char *in = ts_arena_alloc(arena, bytes);
    char *out = ts_arena_alloc(arena, all_bytes);
    ts_device_copy(device, in, own, bytes);
    ts_collective_all_gather(collective, out, in, bytes);
    ts_status status = ts_device_sync(device); /* A copy to plain host memory would wait with no way out. */
    if (status == TS_OK) {
        ts_device_copy(device, all, out, all_bytes);
        status = ts_device_sync(device);
    }
    ts_arena_destroy(arena);
    return status;
}

ts_status ts_collective_agree(ts_collective *collective, ts_status own) {
    struct {
        int32_t status;
        char message[TS_SUM_FAILURE_BYTES];
    } outcome = {.status = own}, all[TS_MAX_RANKS];
    snprintf(outcome.message, sizeof outcome.message, "%s", own != TS_OK ? ts_error_message() : "");
    TS_TRY(ts_collective_share(collective, all, &outcome, sizeof outcome));
    for (int rank = 0; rank < collective->membership.ranks; rank++) {
        if (all[rank].status != TS_OK) {
            return TS_FAIL(TS_UNAVAILABLE, "on rank %d, %.*s", rank, TS_SUM_FAILURE_BYTES, all[rank].message);
        }
    }
    return TS_OK;
}

void ts_collective_advice(ts_device_kind kind, int ranks, char out[TS_ADVICE_BYTES]) {
    /* NCCL takes tens of megabytes there for each rank, and the CPU's transport under one. */
    double ample = (kind == TS_DEVICE_CUDA ? 256e6 : 1e6) * ranks;
    struct statvfs shm;
    double free_bytes = statvfs("/dev/shm", &shm) == 0 ? (double)shm.f_bavail * (double)shm.f_frsize : 0.0;
    if (free_bytes < ample) {
        snprintf(out, TS_ADVICE_BYTES,
                 "/dev/shm has only %.1f MB free: give the container more, with --shm-size=8g or --ipc=host (shm_size "
                 "in Compose, a Memory emptyDir in Kubernetes)",
                 free_bytes / 1e6);
    } else if (kind == TS_DEVICE_CUDA) {
        snprintf(out, TS_ADVICE_BYTES,
                 "if NCCL_P2P_DISABLE=1 helps, peer access between the GPUs is broken (look at IOMMU and PCIe ACS); "
                 "between hosts, set NCCL_SOCKET_IFNAME to the interface that joins them; NCCL_DEBUG=INFO shows more");
    } else {
        snprintf(out, TS_ADVICE_BYTES, "CPU ranks must share one host's /dev/shm (--ipc=host between containers)");
    }
}
