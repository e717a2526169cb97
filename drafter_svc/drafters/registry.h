/* The registry of the kinds of drafter. The service, `plan` and `bench step` all find theirs here. */
#ifndef TS_DRAFTER_SVC_DRAFTERS_REGISTRY_H
#define TS_DRAFTER_SVC_DRAFTERS_REGISTRY_H

#include "drafter_svc/drafters/drafter.h"

/* The kind that `word` names, or NULL if none does. */
const ts_drafter_kind *ts_drafter_named(const char *word);

/* The kind that a drafter's checkpoint is of. */
const ts_drafter_kind *ts_drafter_for(const ts_checkpoint *checkpoint);

/* What the drafter in the setup's checkpoint would allocate on such a device, which this machine need not have. It
 * reads no weights, and uses neither the setup's device nor its cache_tokens. */
ts_status ts_drafter_plan(const ts_device_options *device, const ts_drafter_setup *setup, ts_memory_plan *out);

#endif
