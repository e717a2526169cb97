/* Sums in rank order, made of a transport's plain exchanges. An all-reduce would not do: NCCL picks its order of
 * addition by the size of the message, so a token's logits would depend on the batch. */
#include "kernels/base/arithmetic.h"
#include "kernels/runtime/transport.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/statvfs.h>

enum {
    /* While a rank would receive no more than this, all send everything to all, which takes one exchange. Beyond it
     * each rank sums one slice and then shares it: two exchanges, but 2 / ranks of the traffic. */
    ONE_EXCHANGE_BYTES = 512 << 10,
    SLICE_MULTIPLE = 8, /* elements, so that every slice starts on 16 bytes */
};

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
    **out = (ts_collective){device, membership};
    return TS_OK;
}

void ts_collective_destroy(ts_collective *collective) {
    if (collective != NULL && collective->membership.others_absent) {
        free(collective);
    } else if (collective != NULL) {
        collective->device->backend->transport->destroy(collective);
    }
}

static void exchange(ts_collective *collective, void *out, const void *in, size_t in_step, size_t bytes) {
    if (collective->device->failure == TS_OK && bytes > 0) {
        collective->device->backend->transport->exchange(collective, out, in, in_step, bytes);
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

static int slice_of(int count, int ranks) {
    return ts_round_up(ts_ceil_div(count, ranks), SLICE_MULTIPLE);
}

size_t ts_sum_scratch_bytes(int ranks, int max_count, ts_dtype wire) {
    /* This rank's values, its slice of the sum, and what it receives in either kind of sum. */
    size_t slice_bytes = slice_of(max_count, ranks) * ts_dtype_size(wire);
    return (2 * (size_t)ranks + 1) * slice_bytes + 2 * (size_t)ONE_EXCHANGE_BYTES;
}

void ts_collective_all_reduce(ts_collective *collective, const ts_sum_params *params) {
    if (collective->membership.others_absent) {
        return;
    }
    ts_device *device = collective->device;
    int ranks = collective->membership.ranks;
    int slice = slice_of(params->count, ranks);
    size_t slice_bytes = slice * ts_dtype_size(params->wire);
    ts_view values = {params->values, TS_F32, params->count};
    ts_view whole = {params->scratch, params->wire, ranks * slice};
    ts_view own_slice = ts_view_from_row(whole, 1);
    ts_view received = ts_view_from_column(own_slice, slice);

    ts_op_add_rows(device, &(ts_add_rows_params){whole, values, 1, params->count, params->wire});
    if ((size_t)(ranks - 1) * ranks * slice_bytes <= ONE_EXCHANGE_BYTES) {
        exchange(collective, received.data, whole.data, 0, ranks * slice_bytes);
        ts_op_add_rows(device, &(ts_add_rows_params){values, received, ranks, params->count, params->wire});
        return;
    }
    received.stride = slice;
    exchange(collective, received.data, whole.data, slice_bytes, slice_bytes);
    ts_op_add_rows(device, &(ts_add_rows_params){own_slice, received, ranks, slice, params->wire});
    exchange(collective, whole.data, own_slice.data, 0, slice_bytes);
    ts_op_add_rows(device, &(ts_add_rows_params){values, whole, 1, params->count, params->wire});
}

void ts_op_all_reduce_norm(ts_collective *collective, const ts_sum_params *sum, const ts_norm_params *norm) {
    ts_device *device = collective->device;
    const ts_transport *transport = device->backend->transport;
    bool may_fuse =
        !collective->membership.others_absent && device->failure == TS_OK && transport->all_reduce_norm != NULL;
    if (!may_fuse || !transport->all_reduce_norm(collective, sum, norm)) {
        ts_collective_all_reduce(collective, sum);
        ts_op_norm(device, norm);
    }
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
