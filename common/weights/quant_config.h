/* What a config's quantization_config says of how the linear layers are stored. */
#ifndef TS_COMMON_WEIGHTS_QUANT_CONFIG_H
#define TS_COMMON_WEIGHTS_QUANT_CONFIG_H

#include "common/formats/json.h"
#include "common/weights/weight.h"

/* It borrows from the config. All zero means that the config names no quantisation. */
typedef struct ts_quant_config {
    const json_t *int4_groups; /* compressed-tensors' config_groups, or NULL */
    ts_extent fp8_block;       /* or zeros */
    const json_t *left_out;    /* names, and patterns after "re:", of the modules that are not quantised */
} ts_quant_config;

/* From the top of a config or its text_config. Any other quantisation is refused by name. */
ts_quant_config ts_quant_config_read(ts_json_fields top);

/* Whether a checkpoint with this config would hold the module quantised. A load looks at the tensors instead. */
bool ts_quant_config_covers(const ts_quant_config *packing, const char *module);

/* The columns that share a scale in an INT4 module. */
int ts_quant_config_int4_group(const ts_quant_config *packing, const char *module, int columns);

#endif
