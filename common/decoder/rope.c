#include "common/decoder/rope.h"

#include "common/formats/require.h"

#include <math.h>
#include <string.h>

static const double LARGEST = 1e30;
static const double SMALLEST = 1e-30;
static const char PARTIAL[] = "partial_rotary_factor";

/* The pair, as a real number, that makes `turns` full turns over the original context. */
static double pair_with_turns(const ts_rope_config *config, double original_context, double turns) {
    return config->width * log(original_context / (2.0 * M_PI * turns)) / (2.0 * log(config->theta));
}

static double yarn_gain(double factor, double strength) {
    return 1.0 + 0.1 * strength * log(factor);
}

static double required_number(ts_json_fields scaling, const char *key, double min) {
    if (ts_json_get(scaling, key) == NULL) {
        ts_json_refuse(scaling, TS_INVALID, "the rotary scaling has no \"%s\"", key);
    }
    return ts_json_number_or(scaling, key, min, LARGEST, 1.0);
}

static void read_yarn_ramp(ts_json_fields top, ts_json_fields yarn, ts_rope_config *config) {
    config->factor = required_number(yarn, "factor", 1.0);
    double context = ts_json_number_or(top, "max_position_embeddings", 1.0, LARGEST, 4096.0);
    context = ts_json_number_or(yarn, "original_max_position_embeddings", 1.0, LARGEST, context);
    double start = pair_with_turns(config, context, ts_json_number_or(yarn, "beta_fast", SMALLEST, LARGEST, 32.0));
    double end = pair_with_turns(config, context, ts_json_number_or(yarn, "beta_slow", SMALLEST, LARGEST, 1.0));
    bool whole = ts_json_bool_or(yarn, "truncate", true);
    config->ramp_start = fmax(whole ? floor(start) : start, 0.0);
    config->ramp_end = fmin(whole ? ceil(end) : end, config->width - 1.0);
    config->ramp_end += config->ramp_end == config->ramp_start ? 0.001 : 0.0;
}

/* `strength` is `mscale`, and `score_strength` is `mscale_all_dim`. */
static void set_yarn_gains(ts_json_fields yarn, double strength, double score_strength, bool are_paired,
                           ts_rope_config *config) {
    double score_gain = yarn_gain(config->factor, score_strength);
    double amplitude = are_paired ? yarn_gain(config->factor, strength) / score_gain : yarn_gain(config->factor, 1.0);
    config->amplitude = ts_json_number_or(yarn, "attention_factor", SMALLEST, LARGEST, amplitude);
    config->score_scale = score_gain * score_gain;
}

/* As in transformers, the two strengths set the amplitude only if both are given. */
static void read_yarn(ts_json_fields top, ts_json_fields yarn, ts_rope_config *config) {
    read_yarn_ramp(top, yarn, config);
    double strength = ts_json_number_or(yarn, "mscale", 0.0, LARGEST, 0.0);
    double score_strength = ts_json_number_or(yarn, "mscale_all_dim", 0.0, LARGEST, 0.0);
    set_yarn_gains(yarn, strength, score_strength, strength > 0.0 && score_strength > 0.0, config);
}

/* vLLM's and SGLang's name for DeepSeek's own YaRN, in which each strength has a default and always counts. */
static void read_deepseek_yarn(ts_json_fields top, ts_json_fields yarn, ts_rope_config *config) {
    read_yarn_ramp(top, yarn, config);
    double strength = ts_json_number_or(yarn, "mscale", 0.0, LARGEST, 1.0);
    set_yarn_gains(yarn, strength, ts_json_number_or(yarn, "mscale_all_dim", 0.0, LARGEST, 0.0), true, config);
}

static void read_llama3(ts_json_fields scaling, ts_rope_config *config) {
    config->factor = required_number(scaling, "factor", 1.0);
    config->ramp_context = required_number(scaling, "original_max_position_embeddings", 1.0);
    config->ramp_start = required_number(scaling, "high_freq_factor", SMALLEST);
    config->ramp_end = required_number(scaling, "low_freq_factor", SMALLEST);
    if (config->ramp_start <= config->ramp_end) {
        ts_json_refuse(scaling, TS_INVALID, "high_freq_factor %g must exceed low_freq_factor %g", config->ramp_start,
                       config->ramp_end);
    }
}

ts_json_fields ts_rope_settings(ts_json_fields config) {
    ts_json_fields scaling = ts_json_child(config, "rope_scaling");
    return scaling.object != NULL ? scaling : ts_json_child(config, "rope_parameters");
}

static ts_rope_config read_config(ts_json_fields config, int width, bool interleaved) {
    ts_rope_config rope = {.width = width,
                           .interleaved = interleaved,
                           .factor = 1.0,
                           .ramp_end = 1.0,
                           .amplitude = 1.0,
                           .score_scale = 1.0};
    if (width % 2 != 0) {
        ts_json_refuse(config, TS_INVALID, "rotary positions need heads of even width, not %d", width);
    }
    ts_json_fields parameters = ts_json_child(config, "rope_parameters");
    ts_json_fields scaling = ts_rope_settings(config);
    rope.theta = ts_json_number_or(config, "rope_theta", 1.001, LARGEST, 10000.0);
    rope.theta = ts_json_number_or(parameters, "rope_theta", 1.001, LARGEST, rope.theta);

    const char *type = ts_json_string_or(scaling, "rope_type", ts_json_string_or(scaling, "type", "default"));
    if (strcmp(type, "yarn") == 0) {
        read_yarn(config, scaling, &rope);
    } else if (strcmp(type, "deepseek_yarn") == 0) {
        read_deepseek_yarn(config, scaling, &rope);
    } else if (strcmp(type, "llama3") == 0) {
        read_llama3(scaling, &rope);
    } else if (strcmp(type, "default") != 0) {
        ts_json_refuse(config, TS_UNSUPPORTED,
                       "rope_scaling of type \"%s\" is not supported, only \"yarn\", \"deepseek_yarn\" and \"llama3\"",
                       type);
    }
    return rope;
}

ts_rope_config ts_rope_config_read(ts_json_fields config, int width, bool interleaved) {
    ts_require_number(config, PARTIAL, 1.0);
    ts_require_number(ts_rope_settings(config), PARTIAL, 1.0);
    return read_config(config, width, interleaved);
}

ts_rope_config ts_rope_config_read_partial(ts_json_fields config, int head_width, double implied) {
    double least = 2.0 / head_width;
    double factor = ts_json_number_or(config, PARTIAL, least, 1.0, implied);
    factor = ts_json_number_or(ts_json_child(config, "rope_parameters"), PARTIAL, least, 1.0, factor);
    return read_config(config, (int)fmax(head_width * factor, 1.0), false);
}

void ts_rope_frequencies(const ts_rope_config *config, float *out) {
    for (int pair = 0; pair < config->width / 2; pair++) {
        double frequency = pow(config->theta, -2.0 * pair / config->width);
        double place = config->ramp_context > 0.0 ? frequency * config->ramp_context / (2.0 * M_PI) : pair;
        double ramp = fmin(fmax((place - config->ramp_start) / (config->ramp_end - config->ramp_start), 0.0), 1.0);
        out[pair] = (float)(frequency * (1.0 - ramp) + frequency / config->factor * ramp);
    }
}

ts_rope ts_load_rope(ts_loader *loader, const ts_rope_config *config) {
    float frequencies[TS_MAX_HEAD_WIDTH / 2];
    ts_rope_frequencies(config, frequencies);
    return (ts_rope){ts_upload_floats(loader, frequencies, config->width / 2), (float)config->amplitude,
                     config->interleaved};
}
