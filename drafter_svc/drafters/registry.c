#include "drafter_svc/drafters/registry.h"

#include <string.h>

/* The first that recognises a checkpoint gets it. DFlash, of which DFlash2 and DSpark are forms, takes any that is
 * left, and refuses by name an architecture that is not its own. */
#define EACH_KIND(KIND)                                                                                                \
    KIND(TS_LOOKUP_DRAFTER)                                                                                            \
    KIND(TS_MTP_DRAFTER)                                                                                               \
    KIND(TS_SCRIPTED_DRAFTER)                                                                                          \
    KIND(TS_EAGLE3_DRAFTER)                                                                                            \
    KIND(TS_SIBLING_DRAFTER)                                                                                           \
    KIND(TS_DFLASH_DRAFTER)

#define DECLARE(kind) extern const ts_drafter_kind kind;
#define LIST(kind) &(kind),

EACH_KIND(DECLARE)

static const ts_drafter_kind *const KINDS[] = {EACH_KIND(LIST) NULL};

static bool suits(const ts_drafter_kind *kind, const ts_drafter_setup *setup) {
    return setup->word != NULL ? kind->word != NULL && strcmp(kind->word, setup->word) == 0
                               : kind->recognises != NULL && kind->recognises(setup->drafter);
}

const ts_drafter_kind *ts_drafter_for(const ts_drafter_setup *setup) {
    const ts_drafter_kind *const *kind = KINDS;
    while (kind[1] != NULL && !suits(*kind, setup)) {
        kind++;
    }
    return *kind;
}

ts_status ts_drafter_plan(const ts_device_options *device, const ts_drafter_setup *setup, ts_memory_plan *out) {
    const ts_drafter_kind *kind = ts_drafter_for(setup);
    ts_drafter_setup smallest = *setup;
    smallest.cache_tokens = TS_PAGE_TOKENS;
    TS_TRY(ts_device_create_counting(device, &smallest.device));
    ts_drafter *drafter;
    ts_status status = kind->create(&smallest, &drafter);
    if (status == TS_OK) {
        *out = drafter->memory;
        kind->destroy(drafter);
    }
    ts_device_destroy(smallest.device);
    return status;
}
