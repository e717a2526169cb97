/* What a backend provides for collectives. Private to kernels/. */
#ifndef TS_KERNELS_RUNTIME_TRANSPORT_H
#define TS_KERNELS_RUNTIME_TRANSPORT_H

#include "kernels/collective.h"
#include "kernels/runtime/backend.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The memory through which GPUs sum in one way, and its state. */
typedef struct ts_link ts_link;

/* The first member of each transport's own struct. */
struct ts_collective {
    ts_device *device;
    ts_membership membership;
    ts_sum_way ways[TS_SUM_SIZES]; /* TS_SUM_AUTO until they are chosen */
    ts_link *links[TS_SUM_WAYS];   /* NULL unless the way is a link, and open */
    double patience_seconds;
};

typedef struct ts_link_operations {
    /* On every rank, and all succeed or fail together. */
    ts_status (*open)(ts_collective *collective, const ts_sum_setup *setup, ts_link **out);
    /* As ts_collective_link_locally. Gives a link for each collective. */
    ts_status (*open_locally)(ts_collective *const *collectives, int count, const ts_sum_setup *setup, ts_link **out);
    void (*close)(ts_collective *collective, ts_link *link);
    /* `norm` may be NULL. */
    void (*sum)(ts_collective *collective, const ts_link *link, const ts_sum_params *sum, const ts_norm_params *norm);
} ts_link_operations;

struct ts_transport {
    ts_status (*invite)(ts_device *device, const ts_membership *membership, ts_ticket *out);
    ts_status (*join)(ts_device *device, const ts_membership *membership, const ts_ticket *ticket, ts_collective **out);
    void (*destroy)(ts_collective *collective);
    /* Sends each rank r the `bytes` at in + r * in_step, and puts what it sends at out + r * bytes. */
    void (*exchange)(ts_collective *collective, char *out, const char *in, size_t in_step, size_t bytes);
    /* Sends `in` to the next rank round the ring, and puts what the previous one sends in `out`. */
    void (*pass_on)(ts_collective *collective, char *out, const char *in, size_t bytes);
    const ts_link_operations *links; /* or NULL */
};

static inline const ts_transport *ts_transport_of(const ts_collective *collective) {
    return collective->device->backend->transport;
}

static inline bool ts_is_link(ts_sum_way way) {
    return way >= TS_SUM_PUSH && way <= TS_SUM_HOST;
}

/* Which of the TS_SUM_SIZES a sum has. */
static inline int ts_sum_size(int rows) {
    return rows <= 16 ? 0 : rows <= 256 ? 1 : 2;
}

/* Closes the way's link, if it has one. */
void ts_collective_close_link(ts_collective *collective, ts_sum_way way);

/* Fails on every rank if `own` is a failure on any, with the message of the first. */
ts_status ts_collective_agree(ts_collective *collective, ts_status own);

/* Adds ts_collective_advice to the message of a failure, and returns `status`. */
ts_status ts_with_advice(ts_device *device, int ranks, ts_status status);

#ifdef __cplusplus
}
#endif
#endif
