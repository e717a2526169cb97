/* Rotary position settings from a config, plain, YaRN or Llama 3's, and the frequencies that they give. */
#ifndef TS_COMMON_DECODER_ROPE_H
#define TS_COMMON_DECODER_ROPE_H

#include "common/formats/json.h"
#include "common/weights/loader.h"

typedef struct ts_rope_config {
    int width; /* rotated elements of a head */
    bool interleaved;
    double theta;
    double factor; /* 1 without scaling */
    /* Scaling leaves pairs up to ramp_start alone, and divides those from ramp_end on by `factor`. */
    double ramp_start, ramp_end;
    double amplitude;   /* multiplies cos and sin */
    double score_scale; /* what DeepSeek's attention multiplies its softmax scale by */
    /* Not 0 in Llama 3's scaling, whose ramp measures a pair by the turns that it makes over this many positions. */
    double ramp_context;
} ts_rope_config;

/* The config's rope_scaling, or else its rope_parameters. */
ts_json_fields ts_rope_settings(ts_json_fields config);

/* Reads rope_theta with rope_scaling, or rope_parameters. Any scaling but those two is refused by name. */
ts_rope_config ts_rope_config_read(ts_json_fields config, int width, bool interleaved);

/* The same for NeoX heads of which only the first partial_rotary_factor turns, or `implied` without that key. */
ts_rope_config ts_rope_config_read_partial(ts_json_fields config, int head_width, double implied);

/* Writes width / 2 frequencies, in radians a position. */
void ts_rope_frequencies(const ts_rope_config *config, float *out);

/* Puts the frequencies on the loader's device. */
ts_rope ts_load_rope(ts_loader *loader, const ts_rope_config *config);

#endif
