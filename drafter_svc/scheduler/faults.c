/* Tells a bad verifier from a bad request. A request whose logits hold NaN tries another verifier. If it fails there
 * too, it alone fails; if it gets past that point, the first verifier is set aside. */
#include "drafter_svc/metrics.h"
#include "drafter_svc/scheduler/internal.h"

#include <stdlib.h>
#include <string.h>

static int token_count(const ts_request *request) {
    return (int)(request->tokens.bytes / sizeof(int32_t));
}

void ts_take_fault(ts_scheduler *scheduler, ts_request *request, int unverified_nodes, bool starts_over) {
    ts_request_faults *faults = &request->faults;
    uint64_t instance = request->placement.replica->link.welcome.instance_id;
    if (instance == 0 || faults->count == TS_MAX_FAULTS || !ts_request_wants_tokens(request)) {
        ts_request_fail(request, TS_INTERNAL);
        return;
    }
    free(faults->cause);
    faults->cause = strdup(ts_error_message());
    faults->verifiers[faults->count++] = instance;
    int reach = token_count(request) + unverified_nodes;
    faults->reach = reach > faults->reach ? reach : faults->reach;
    ts_unplace(scheduler, request, true);
    if (starts_over) {
        ts_request_start_over(request);
    }
}

void ts_judge_faults(ts_scheduler *scheduler, ts_request *request) {
    ts_request_faults *faults = &request->faults;
    if (faults->count == 0 || request->client == NULL ||
        (ts_request_wants_tokens(request) && token_count(request) <= faults->reach)) {
        return;
    }
    for (ts_replica *replica = scheduler->pool.first; replica != NULL; replica = replica->next) {
        if (replica->link.ready && ts_request_has_faulted_on(request, replica->link.welcome.instance_id)) {
            ts_replica_set_aside(replica, faults->cause != NULL ? faults->cause : "");
        }
    }
    ts_metric_add(ts_metrics()->retries, 1);
    faults->count = faults->reach = 0;
}
