/* The inside of a team, for the files of this folder. */
#ifndef TS_VERIFIER_SVC_TEAM_STATE_H
#define TS_VERIFIER_SVC_TEAM_STATE_H

#include "common/base/buffer.h"
#include "verifier_svc/team/children.h"
#include "verifier_svc/team/sockets.h"
#include "verifier_svc/team/team.h"
#include "verifier_svc/team/watchdog.h"

#include <stdatomic.h>

struct ts_team {
    const ts_engine_options *settings;
    const ts_team_options *options;
    int rank, ranks;
    ts_links links;
    ts_children children;
    ts_watchdog *watchdog;
    ts_verdict verdict;
    atomic_bool reported; /* the watchdog's thread may report too */

    ts_device *device;
    ts_collective *collective;
    ts_team_model model;
    ts_buffer command; /* the one being sent or received */
};

/* For waits on the command connections: as long as the team lasts. */
ts_patience ts_team_patience(const ts_team *team);

/* On every rank. Rank 0 gets each rank's `own`, in rank order, in `all`. */
ts_status ts_team_gather(const ts_team *team, void *all, const void *own, size_t bytes);

/* On every rank. The others get rank 0's `data`. */
ts_status ts_team_broadcast(const ts_team *team, void *data, size_t bytes);

#endif
