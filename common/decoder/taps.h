/* What both services read from a drafter's config: its form, and which of the target's layers it taps. */
#ifndef TS_COMMON_DECODER_TAPS_H
#define TS_COMMON_DECODER_TAPS_H

#include "common/decoder/config.h"

/* Each takes the top of a drafter's config. */
bool ts_is_speculators_form(ts_json_fields top); /* as that library saves one */
bool ts_is_eagle3_form(ts_json_fields top);
bool ts_is_sibling_form(ts_json_fields top); /* a whole language model, which taps nothing */

/* Where the settings of its layers are. */
ts_json_fields ts_drafter_layer_settings(ts_json_fields top);

/* The layers that its `fc` joins, checked against a target of `target_layers`. */
ts_taps ts_taps_read(ts_json_fields top, int target_layers);

/* From a list such as "1,29,57". */
ts_status ts_taps_parse(const char *list, int target_layers, ts_taps *out);

#endif
