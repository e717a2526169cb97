/* What a checkpoint's configs say of how its linear layers are stored. */
#ifndef TS_COMMON_WEIGHTS_QUANT_CONFIG_H
#define TS_COMMON_WEIGHTS_QUANT_CONFIG_H

#include "common/formats/json.h"
#include "common/weights/weight.h"

/* Which tensors hold a module's weight. packings.c has their names and shapes. */
typedef enum ts_packing {
    TS_UNPACKED,
    TS_PACKED_INTEGERS, /* compressed-tensors' */
    TS_PACKED_AWQ,
    TS_PACKED_GPTQ, /* whose zero points are stored one too small */
    TS_PACKED_GPTQ_V2,
    TS_PACKED_FP8,
    TS_PACKED_NVFP4, /* compressed-tensors' */
    TS_PACKED_MODELOPT_NVFP4,
    TS_PACKINGS,
} ts_packing;

enum {
    TS_WHOLE_AXIS = 1 << 24 /* a group's side that no weight's exceeds */
};

typedef struct ts_weight_scheme {
    ts_packing packing;
    ts_encoding encoding;
    ts_extent group; /* of the weights that share a scale */
} ts_weight_scheme;

/* It borrows from the configs. All zero means that they name no quantisation. */
typedef struct ts_quant_config {
    ts_weight_scheme scheme; /* of every module, unless one of the next two is set */
    const json_t *groups;    /* compressed-tensors' config_groups */
    const json_t *layers;    /* ModelOpt's quantized_layers */
    const json_t *left_out;  /* the modules that are not quantised, in the form that `matches` reads */
    bool (*matches)(const char *entry, const char *module);
    bool may_cover_head;
} ts_quant_config;

/* From the top of a config or its text_config, or else from the top of hf_quant_config.json, where alone ModelOpt's
 * older files say it. What is not supported is refused by name. Activations and the cache are never quantised by a
 * checkpoint's word, so their settings are passed over. */
ts_quant_config ts_quant_config_read(ts_json_fields top, ts_json_fields modelopt_file);

/* Whether a checkpoint with this config would hold the module quantised. A load looks at the tensors instead. */
bool ts_quant_config_covers(const ts_quant_config *config, const char *module);

/* How the module is stored, if it is quantised. */
ts_weight_scheme ts_quant_config_scheme(const ts_quant_config *config, const char *module);

#endif
