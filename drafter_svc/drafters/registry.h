/* The registry of the kinds of drafter. The service, `plan` and `bench step` all find theirs here. */
#ifndef TS_DRAFTER_SVC_DRAFTERS_REGISTRY_H
#define TS_DRAFTER_SVC_DRAFTERS_REGISTRY_H

#include "drafter_svc/drafters/drafter.h"

/* The kind that the setup's word names, or else that its drafter's checkpoint is of. */
const ts_drafter_kind *ts_drafter_for(const ts_drafter_setup *setup);

/* What the setup's drafter would allocate on such a device, which this machine need not have. It
 * reads no weights, and uses neither the setup's device nor its cache_tokens. */
ts_status ts_drafter_plan(const ts_device_options *device, const ts_drafter_setup *setup, ts_memory_plan *out);

#endif
