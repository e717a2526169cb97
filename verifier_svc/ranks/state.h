/* The inside of a tensor-parallel group, for the files of this folder. */
#ifndef TS_VERIFIER_SVC_RANKS_STATE_H
#define TS_VERIFIER_SVC_RANKS_STATE_H

#include "common/base/buffer.h"
#include "verifier_svc/ranks/children.h"
#include "verifier_svc/ranks/group.h"
#include "verifier_svc/ranks/placement.h"
#include "verifier_svc/ranks/sockets.h"
#include "verifier_svc/ranks/watchdog.h"

#include <stdatomic.h>

struct ts_tp_group {
    const ts_engine_options *settings;
    const ts_tp_group_options *options;
    int rank, ranks;
    ts_links links;
    ts_children children;
    ts_watchdog *watchdog;
    ts_verdict verdict;
    atomic_bool reported; /* the watchdog's thread may report too */

    ts_device *device;
    ts_device_options device_options; /* with its real kind */
    ts_place places[TS_MAX_RANKS];    /* on rank 0 */
    ts_membership membership;
    ts_collective *collective;
    ts_tp_group_model model;
    ts_buffer command; /* the one being sent or received */
};

/* For waits on the command connections: as long as the group lasts. */
ts_patience ts_tp_group_patience(const ts_tp_group *group);

/* On every rank. Rank 0 gets each rank's `own`, in rank order, in `all`. */
ts_status ts_tp_group_gather(const ts_tp_group *group, void *all, const void *own, size_t bytes);

/* On every rank. The others get rank 0's `data`. */
ts_status ts_tp_group_broadcast(const ts_tp_group *group, void *data, size_t bytes);

/* On every rank. Returns once all have come here. */
ts_status ts_tp_group_meet(const ts_tp_group *group);

/* On every rank, once its device is open. Sets `places` and `membership`. */
ts_status ts_tp_group_locate(ts_tp_group *group);

#endif
