/* What a backend provides for collectives. Private to kernels/. */
#ifndef TS_KERNELS_RUNTIME_TRANSPORT_H
#define TS_KERNELS_RUNTIME_TRANSPORT_H

#include "kernels/collective.h"
#include "kernels/runtime/backend.h"

/* The first member of each transport's own struct. */
struct ts_collective {
    ts_device *device;
    ts_membership membership;
};

struct ts_transport {
    ts_status (*invite)(ts_device *device, const ts_membership *membership, ts_ticket *out);
    ts_status (*join)(ts_device *device, const ts_membership *membership, const ts_ticket *ticket, ts_collective **out);
    void (*destroy)(ts_collective *collective);
    /* Sends each rank r the `bytes` at in + r * in_step, and puts what it sends at out + r * bytes. */
    void (*exchange)(ts_collective *collective, char *out, const char *in, size_t in_step, size_t bytes);
    /* May be NULL. Returns false, having queued nothing, for a case that it leaves to the separate operations. */
    bool (*all_reduce_norm)(ts_collective *collective, const ts_sum_params *sum, const ts_norm_params *norm);
};

/* Adds ts_collective_advice to the message of a failure, and returns `status`. */
ts_status ts_with_advice(ts_device *device, int ranks, ts_status status);

#endif
