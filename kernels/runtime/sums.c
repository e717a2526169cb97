/* Sums in rank order, over a link or made of a transport's plain exchanges. NCCL's all-reduce would not do: it picks
 * its order of addition by the size of the message, so a token's logits would depend on the batch. */
#include "kernels/base/arithmetic.h"
#include "kernels/profile/trace.h"
#include "kernels/runtime/transport.h"

enum {
    /* While a rank would receive no more than this, all send everything to all, which takes one exchange. Beyond it
     * each rank sums one slice and then shares it: two exchanges, but 2 / ranks of the traffic. */
    ONE_EXCHANGE_BYTES = 512 << 10,
    SLICE_MULTIPLE = 8, /* elements, so that every slice starts on 16 bytes */
};

const char *const TS_SUM_WAY_NAMES[TS_SUM_WAYS + 1] = {[TS_SUM_AUTO] = "auto",
                                                       [TS_SUM_PUSH] = "push",
                                                       [TS_SUM_PULL] = "pull",
                                                       [TS_SUM_HOST] = "host",
                                                       [TS_SUM_ALL_TO_ALL] = "all-to-all",
                                                       [TS_SUM_RING] = "ring"};

static int slice_of(int count, int ranks) {
    return ts_round_up(ts_ceil_div(count, ranks), SLICE_MULTIPLE);
}

size_t ts_sum_scratch_bytes(int ranks, int max_count, ts_dtype wire) {
    /* This rank's values, its slice of the sum, what it receives in either kind of sum, and what a ring passes on. */
    size_t slice_bytes = slice_of(max_count, ranks) * ts_dtype_size(wire);
    return 3 * (size_t)ranks * slice_bytes + 2 * (size_t)ONE_EXCHANGE_BYTES;
}

/* An all-to-all of the slices in `whole`, which it overwrites. At each step a rank passes on all that is bound for
 * ranks further round, nearest first, and keeps the first of what it gets. `spare` has room for ranks - 1 slices. */
static void exchange_round_ring(ts_collective *collective, char *out, char *whole, char *spare, size_t slice_bytes) {
    ts_device *device = collective->device;
    size_t own = collective->membership.rank;
    size_t ranks = collective->membership.ranks;
    size_t later_bytes = (ranks - 1 - own) * slice_bytes;
    ts_device_copy(device, out + own * slice_bytes, whole + own * slice_bytes, slice_bytes);
    ts_device_copy(device, spare, whole + (own + 1) * slice_bytes, later_bytes);
    ts_device_copy(device, spare + later_bytes, whole, own * slice_bytes);
    const char *passed = spare;
    for (size_t step = 1; step < ranks && device->failure == TS_OK; step++) {
        char *got = step % 2 == 1 ? whole : spare;
        ts_transport_of(collective)->pass_on(collective, got, passed, (ranks - step) * slice_bytes);
        ts_device_copy(device, out + (own + ranks - step) % ranks * slice_bytes, got, slice_bytes);
        passed = got + slice_bytes;
    }
}

static void sum_by_exchanges(ts_collective *collective, const ts_sum_params *params, ts_sum_way way) {
    ts_device *device = collective->device;
    int ranks = collective->membership.ranks;
    int count = params->rows * params->width;
    int slice = slice_of(count, ranks);
    size_t slice_bytes = slice * ts_dtype_size(params->wire);
    ts_view values = {params->values, TS_F32, count};
    ts_view whole = {params->scratch, params->wire, ranks * slice};
    ts_view own_slice = ts_view_from_row(whole, 1);
    ts_view received = ts_view_from_column(own_slice, slice);

    ts_op_add_rows(device, &(ts_add_rows_params){whole, values, 1, count, params->wire});
    if ((size_t)(ranks - 1) * ranks * slice_bytes <= ONE_EXCHANGE_BYTES) {
        ts_collective_all_gather(collective, received.data, whole.data, ranks * slice_bytes);
        ts_op_add_rows(device, &(ts_add_rows_params){values, received, ranks, count, params->wire});
        return;
    }
    received.stride = slice;
    if (way == TS_SUM_RING) {
        exchange_round_ring(collective, received.data, whole.data, ts_view_from_row(received, ranks).data, slice_bytes);
    } else {
        ts_collective_all_to_all(collective, received.data, whole.data, slice_bytes, slice_bytes);
    }
    ts_op_add_rows(device, &(ts_add_rows_params){own_slice, received, ranks, slice, params->wire});
    ts_collective_all_gather(collective, whole.data, own_slice.data, slice_bytes);
    ts_op_add_rows(device, &(ts_add_rows_params){values, whole, 1, count, params->wire});
}

void ts_op_all_reduce_norm(ts_collective *collective, const ts_sum_params *sum, const ts_norm_params *norm) {
    ts_device *device = collective->device;
    ts_sum_way way = collective->ways[ts_sum_size(sum->rows)];
    if (device->failure != TS_OK || sum->rows <= 0) {
        return;
    }
    if (collective->links[way] != NULL) {
        ts_trace_note(device, norm != NULL ? "sum and norm" : "sum");
        ts_transport_of(collective)->links->sum(collective, collective->links[way], sum, norm);
        return;
    }
    if (!collective->membership.others_absent) {
        sum_by_exchanges(collective, sum, way);
    }
    if (norm != NULL) {
        ts_op_norm(device, norm);
    }
}

void ts_collective_all_reduce(ts_collective *collective, const ts_sum_params *params) {
    ts_op_all_reduce_norm(collective, params, NULL);
}

bool ts_collective_can_overlap(const ts_collective *collective, int rows) {
    return ts_is_link(collective->ways[ts_sum_size(rows)]);
}
