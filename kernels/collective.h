/* Collectives for tensor parallelism. They move data among the ranks that share one model, each with a device of its
 * own: NCCL between GPUs, shared memory between CPU processes of one host.
 *
 * Every rank makes the same calls in the same order. They queue on the device like any operation, and can be part of a
 * replayed graph. Only a sum over a link has a deadline of its own: whoever keeps the time calls ts_device_abandon. */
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

/* The same as ts_collective_all_gather for host memory, and it waits. */
ts_status ts_collective_share(ts_collective *collective, void *all, const void *own, size_t bytes);

/* Replaces `values` by their sum over the ranks: each rank's are rounded to `wire`, added in float32 in rank order, and
 * rounded to `wire` again. So every rank gets the same bits, and they depend neither on `rows` nor on the way. */
typedef struct ts_sum_params {
    float *values; /* [rows, width] */
    int rows, width;
    ts_dtype wire; /* TS_F32 or TS_BF16 */
    void *scratch; /* ts_sum_scratch_bytes, for at least this many values */
    ts_upcoming upcoming;
    /* What is queued between this sum and the next uses none of its rows, and may run beside it. The last sum before
     * the end of a graph does not overlap. */
    bool overlaps;
} ts_sum_params;
size_t ts_sum_scratch_bytes(int ranks, int max_count, ts_dtype wire);
void ts_collective_all_reduce(ts_collective *collective, const ts_sum_params *params);

/* The all-reduce, and then a norm whose input or addend is the sum's `values`. Over a link that is one kernel, with the
 * same bits, which does not leave the sum in an addend. */
void ts_op_all_reduce_norm(ts_collective *collective, const ts_sum_params *sum, const ts_norm_params *norm);

/* Whether a sum of that many rows would really run beside other work. It is the same on every rank. */
bool ts_collective_can_overlap(const ts_collective *collective, int rows);

/* How a sum's values travel. The first three are links: one kernel reads and writes memory that the GPUs of a host
 * share. The others are the transport's own exchanges. */
typedef enum ts_sum_way {
    TS_SUM_AUTO,
    TS_SUM_PUSH,       /* A GPU writes to its peers' memory. */
    TS_SUM_PULL,       /* It reads from theirs. */
    TS_SUM_HOST,       /* They write and read pinned host memory, and need no peer access. */
    TS_SUM_ALL_TO_ALL, /* what sums take until a probe has chosen */
    TS_SUM_RING,       /* A rank sends only to the next. That moves more bytes. */
    TS_SUM_WAYS,
} ts_sum_way;
extern const char *const TS_SUM_WAY_NAMES[TS_SUM_WAYS + 1]; /* and then NULL */

/* The sums that a model will make. A link serves only those. */
typedef struct ts_sum_setup {
    int width;
    ts_dtype wire;
    ts_sum_way way;
    double patience_seconds; /* after which a sum over a link gives up on a rank, and fails the queue */
} ts_sum_setup;

enum {
    TS_SUM_SIZES = 3,
    TS_SUM_FAILURE_BYTES = 192
};

/* What a probe found. It is the same on every rank. */
typedef struct ts_sum_survey {
    int sizes;              /* that were tried. The last one's way also takes any larger sums. */
    int rows[TS_SUM_SIZES]; /* of each */
    struct {
        double seconds[TS_SUM_SIZES];       /* of a sum and its norm, on the slowest rank; 0 if it was not timed */
        char failure[TS_SUM_FAILURE_BYTES]; /* why it cannot be used, or empty */
    } ways[TS_SUM_WAYS];
    ts_sum_way chosen[TS_SUM_SIZES];
} ts_sum_survey;

/* Checks the setup's way, or every way, with real data, times it, and chooses for each size of sum. This also makes
 * every connection that a step will use. */
ts_status ts_collective_probe(ts_collective *collective, const ts_sum_setup *setup, ts_sum_survey *out);

/* Gives real sums to collectives from ts_collective_create_absent, for measuring and testing on one GPU. If `count` is
 * that of the ranks, they are threads of this process, in order, and sum with each other by the setup's link. If it is
 * 1, the rank's values cross the bus to host memory in both hops, and it reads them back as if they were its peers'. */
ts_status ts_collective_link_locally(ts_collective *const *collectives, int count, const ts_sum_setup *setup);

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
