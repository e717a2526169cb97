/* Collectives for tensor parallelism. They move data among the ranks that share one model, each with a device of its
 * own: NCCL between GPUs, shared memory between CPU processes of one host.
 *
 * Every rank makes the same calls in the same order. They queue on the device like any operation, and can be part of a
 * replayed graph. None has a deadline of its own: whoever keeps the time calls ts_device_abandon. */
#ifndef TS_KERNELS_COLLECTIVE_H
#define TS_KERNELS_COLLECTIVE_H

#include "kernels/ops.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    TS_MAX_RANKS = 16
};

typedef struct ts_collective ts_collective;

/* What a rank needs to join. Rank 0 makes it and sends it to the others. */
typedef struct ts_ticket {
    char bytes[128];
} ts_ticket;

typedef struct ts_membership {
    int rank, ranks; /* at least two ranks */
    /* Some ranks are on one GPU. NCCL then treats each as a host of its own, which is correct but very slow. */
    bool shares_gpu;
    bool one_host;      /* all ranks are on this host */
    bool others_absent; /* set only by ts_collective_create_absent */
} ts_membership;

/* Rank 0 only, and followed by its own ts_collective_join. */
ts_status ts_collective_invite(ts_device *device, const ts_membership *membership, ts_ticket *out);

/* Waits for all the ranks. A failure's message names the settings that could cause it. */
ts_status ts_collective_join(ts_device *device, const ts_membership *membership, const ts_ticket *ticket,
                             ts_collective **out);

/* For timing one rank's share alone: a sum leaves this rank's values as they are, and a gather gives them for every
 * rank. */
ts_status ts_collective_create_absent(ts_device *device, int rank, int ranks, ts_collective **out);

/* After the arenas whose memory it was used on, and before the device. NULL is allowed. */
void ts_collective_destroy(ts_collective *collective);

/* out[r] = rank r's `in`, for every rank r. `bytes` is a multiple of 4. */
void ts_collective_all_gather(ts_collective *collective, void *out, const void *in, size_t bytes);

/* out[r] = the `bytes` that rank r has at in + (this rank) * step. Ranks may differ in `step`, which is not 0. */
void ts_collective_all_to_all(ts_collective *collective, void *out, const void *in, size_t step, size_t bytes);

/* Replaces `values` by their sum over the ranks: each rank's are rounded to `wire`, added in float32 in rank order, and
 * rounded to `wire` again. So every rank gets the same bits, and they do not depend on `count`. */
typedef struct ts_sum_params {
    float *values;
    int count;
    ts_dtype wire; /* TS_F32 or TS_BF16 */
    void *scratch; /* ts_sum_scratch_bytes, for at least this count */
} ts_sum_params;
size_t ts_sum_scratch_bytes(int ranks, int max_count, ts_dtype wire);
void ts_collective_all_reduce(ts_collective *collective, const ts_sum_params *params);

/* The all-reduce, and then a norm whose input or addend is the sum's `values`. A transport may do both in one kernel,
 * with the same bits; it need not then leave the sum in an addend. */
void ts_op_all_reduce_norm(ts_collective *collective, const ts_sum_params *sum, const ts_norm_params *norm);

/* Times sums of two sizes and checks their results, which also makes every connection that a step will use. */
typedef struct ts_collective_timing {
    size_t small_bytes, large_bytes; /* of one rank's values on the wire */
    double small_seconds, large_seconds;
} ts_collective_timing;
ts_status ts_collective_probe(ts_collective *collective, ts_collective_timing *out);

/* The settings to look at when joining or probing fails or hangs on this kind of device: part of a sentence. It reads
 * the state of /dev/shm, and may be called from any thread. */
enum {
    TS_ADVICE_BYTES = 384
};
void ts_collective_advice(ts_device_kind kind, int ranks, char out[TS_ADVICE_BYTES]);

#ifdef __cplusplus
}
#endif
#endif
