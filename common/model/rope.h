/* Rotary position settings from a config, plain or YaRN, and the frequencies that they give. */
#ifndef TS_COMMON_MODEL_ROPE_H
#define TS_COMMON_MODEL_ROPE_H

#include "common/formats/json.h"

typedef struct ts_rope_config {
    int width; /* rotated elements of a head */
    bool interleaved;
    double theta;
    double factor; /* YaRN's; 1 without it */
    /* YaRN leaves pairs up to ramp_start alone, and divides those from ramp_end on by `factor`. */
    double ramp_start, ramp_end;
    double amplitude;   /* multiplies cos and sin */
    double score_scale; /* what DeepSeek's attention multiplies its softmax scale by */
} ts_rope_config;

/* Reads rope_theta with rope_scaling, or rope_parameters. Any scaling but YaRN is refused by name. */
ts_rope_config ts_rope_config_read(ts_json_fields config, int width, bool interleaved);

/* Writes width / 2 frequencies, in radians a position. */
void ts_rope_frequencies(const ts_rope_config *config, float *out);

#endif
