/* The registry of the kinds of drafter. The service, `plan` and `bench step` all find theirs here. */
#ifndef TS_DRAFTER_SVC_DRAFTERS_REGISTRY_H
#define TS_DRAFTER_SVC_DRAFTERS_REGISTRY_H

#include "drafter_svc/drafters/drafter.h"

/* The kind that `word` names, or NULL if none does. */
const ts_drafter_kind *ts_drafter_named(const char *word);

/* The kind that a drafter's checkpoint is of. */
const ts_drafter_kind *ts_drafter_for(const ts_checkpoint *checkpoint);

#endif
