/* The tensor-parallel group: the processes that share one target, a rank each. Rank 0 serves, decides every step and
 * tells the others, which only follow. A group of one is just its engine: it has no other process, socket or thread.
 * For the main thread. */
#ifndef TS_VERIFIER_SVC_RANKS_GROUP_H
#define TS_VERIFIER_SVC_RANKS_GROUP_H

#include "common/base/engine_options.h"
#include "common/base/identity.h"
#include "common/decoder/projection.h"
#include "verifier_svc/engine/engine.h"
#include "verifier_svc/ranks/options.h"

typedef struct ts_tp_group ts_tp_group;

/* Finds the other hosts and forks this one's ranks, so it must come before any thread, gRPC or CUDA. It returns in each
 * of those processes. The options must outlive the group. Even after a failure, *out is to be left. */
ts_status ts_tp_group_form(const ts_engine_options *engine, const ts_tp_group_options *options, ts_tp_group **out);

bool ts_tp_group_leads(const ts_tp_group *group);  /* this is rank 0 */
bool ts_tp_group_speaks(const ts_tp_group *group); /* this is a host's first process, which logs for all of its ranks */

/* What a rank holds once it has started. The group owns it. */
typedef struct ts_tp_group_model {
    ts_engine *engine;
    ts_model_limits limits;
    const ts_device_info *device;
    const char *kernels;
    bool shares_gpu; /* with other ranks, which makes every step very slow */
    char fingerprint[TS_FINGERPRINT_BYTES];
    char weights_digest[TS_DIGEST_BYTES]; /* on rank 0 */
    ts_projection_identity projection;    /* on rank 0; no taps without --drafter */
    const double *device_seconds;         /* as from ts_stopwatch_start */
} ts_tp_group_model;

/* On every rank. Checks that the ranks agree, that the model fits and that collectives work; then loads. A dry run
 * reads only the configs, and gives only the model's device and limits. */
ts_status ts_tp_group_start(ts_tp_group *group, int max_sequences, bool dry_run, const ts_tp_group_model **out);

/* Two parts of a start, on every rank, for a benchmark that makes its own engines. The group owns what they give. The
 * second chooses how sums of that width and type travel, and logs it. */
ts_status ts_tp_group_open_device(ts_tp_group *group, ts_device **out);
ts_status ts_tp_group_connect(ts_tp_group *group, int width, ts_dtype wire, ts_ranks *out);

/* On the other ranks: makes rank 0's calls until the group ends, which shows as a failure for ts_tp_group_conclude. */
ts_status ts_tp_group_follow(ts_tp_group *group);

/* Fills in a step's masks, if it has masked items. */
typedef struct ts_mask_writer {
    void (*write)(void *context, ts_token_masks *masks);
    void *context;
} ts_mask_writer;

/* On rank 0: the engine's calls of the same names, on all ranks. */
ts_status ts_tp_group_step(ts_tp_group *group, const ts_taps *taps, const ts_step_item *items, int count,
                           ts_mask_writer writer, ts_step_result *results);
ts_status ts_tp_group_read_logits(ts_tp_group *group, int item, float *out);

/* Fails once the group has ended. It costs no more than reading a flag. */
ts_status ts_tp_group_check(const ts_tp_group *group);

/* Ends the group, with this rank's outcome, unless it has ended. If that is in a fault, it fails with the fault's first
 * cause, on whichever rank, and logs that once for the host. */
ts_status ts_tp_group_conclude(ts_tp_group *group, ts_status outcome);

/* After ts_tp_group_conclude, and last of all: reaps the host's other ranks, and gives the exit code. Unless several
 * ranks stopped in order it ends the process itself, since their devices may be waiting for each other. */
int ts_tp_group_leave(ts_tp_group *group);

#endif
