/* What a config's quantization_config says of how the linear layers are stored. */
#ifndef TS_COMMON_MODEL_PACKING_H
#define TS_COMMON_MODEL_PACKING_H

#include "common/formats/json.h"
#include "common/model/weight.h"

/* It borrows from the config. All zero means that the config names no quantisation. */
typedef struct ts_packing {
    const json_t *int4_groups; /* compressed-tensors' config_groups, or NULL */
    ts_extent fp8_block;       /* or zeros */
    const json_t *left_out;    /* names, and patterns after "re:", of the modules that are not quantised */
} ts_packing;

/* From the top of a config or its text_config. Any other quantisation is refused by name. */
ts_packing ts_packing_read(ts_json_fields top);

/* Whether a checkpoint with this config would hold the module quantised. A load looks at the tensors instead. */
bool ts_packing_covers(const ts_packing *packing, const char *module);

/* The columns that share a scale in an INT4 module. */
int ts_packing_int4_group(const ts_packing *packing, const char *module, int columns);

#endif
