#include "common/decoder/taps.h"

#include "common/base/affixes.h"
#include "common/formats/require.h"
#include "kernels/base/arithmetic.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char EAGLE_KEY[] = "eagle_aux_hidden_state_layer_ids";

bool ts_is_speculators_form(ts_json_fields top) {
    return ts_json_get(top, "speculators_model_type") != NULL;
}

/* The first ones were saved as plain Llamas, with one key more. */
bool ts_is_eagle3_form(ts_json_fields top) {
    if (ts_is_speculators_form(top)) {
        return strcmp(ts_json_string_or(top, "speculators_model_type", ""), "eagle3") == 0;
    }
    const char *architecture = ts_config_architecture(top, "");
    return strstr(architecture, "Eagle3") != NULL ||
           (strcmp(architecture, "LlamaForCausalLM") == 0 && ts_json_get(top, "draft_vocab_size") != NULL);
}

bool ts_is_sibling_form(ts_json_fields top) {
    const char *architecture = ts_config_architecture(top, "");
    return !ts_is_speculators_form(top) && !ts_is_eagle3_form(top) &&
           (ts_ends_with(architecture, "ForCausalLM") || ts_ends_with(architecture, "ForConditionalGeneration"));
}

ts_json_fields ts_drafter_layer_settings(ts_json_fields top) {
    if (!ts_is_speculators_form(top)) {
        return top;
    }
    ts_json_fields settings = ts_json_child(top, "transformer_layer_config");
    if (settings.object == NULL) {
        ts_json_refuse(top, TS_INVALID, "speculators_model_type is given, but transformer_layer_config is missing");
    }
    return settings;
}

static ts_taps checked(ts_taps taps, ts_json_fields fields, const char *key, int target_layers) {
    if (*fields.status == TS_OK && ts_taps_check(&taps, target_layers) != TS_OK) {
        ts_json_refuse(fields, TS_MISMATCH, "%s: %s", key, ts_error_message());
    }
    return taps;
}

static ts_taps read_outputs(ts_json_fields fields, const char *key, int target_layers) {
    ts_taps taps = {0};
    taps.count = ts_json_ints(fields, key, 0, INT32_MAX, taps.layers, TS_MAX_TAPS);
    return checked(taps, fields, key, target_layers);
}

/* Such a list counts the embedding as 0, and so the output of layer j as j + 1. */
static ts_taps read_inputs(ts_json_fields fields, const char *key, int target_layers) {
    ts_taps taps = {0};
    taps.count = ts_json_ints(fields, key, 1, target_layers, taps.layers, TS_MAX_TAPS);
    for (int i = 0; i < taps.count; i++) {
        taps.layers[i]--;
    }
    if (*fields.status == TS_OK && ts_taps_check(&taps, target_layers) != TS_OK) {
        ts_json_refuse(fields, TS_INVALID, "%s names a layer twice", key);
    }
    return taps;
}

/* Trainers have written the list in `eagle_config` both ways, and begin it with the output of layer 1. */
static ts_taps read_eagle3(ts_json_fields top, int target_layers) {
    ts_json_fields inner = ts_json_child(top, "eagle_config");
    ts_taps taps = read_inputs(top, EAGLE_KEY, target_layers);
    if (taps.count == 0) {
        bool counts_outputs = json_number_value(json_array_get(ts_json_get(inner, EAGLE_KEY), 0)) <= 1;
        taps = (counts_outputs ? read_outputs : read_inputs)(inner, EAGLE_KEY, target_layers);
    }
    if (taps.count == 0) {
        taps = read_outputs(top, "target_layer_ids", target_layers);
    }
    ts_taps usual = {.count = 3, .layers = {1, target_layers / 2 - 1, target_layers - 4}};
    return taps.count > 0 ? taps : checked(usual, top, "EAGLE-3's usual taps", target_layers);
}

static ts_taps read_dflash(ts_json_fields top, int target_layers) {
    static const char KEY[] = "target_layer_ids";
    ts_json_fields inner = ts_json_child(top, "dflash_config");
    ts_taps taps = read_outputs(ts_json_get(inner, KEY) != NULL ? inner : top, KEY, target_layers);
    if (taps.count > 0) {
        return taps;
    }
    /* The earliest checkpoints leave the list out, and spread one tap for each of their own layers. */
    taps.count = ts_json_int(top, "num_hidden_layers", 1, INT32_MAX);
    for (int i = 0; i < ts_min(taps.count, TS_MAX_TAPS); i++) {
        taps.layers[i] =
            taps.count == 1 ? target_layers / 2 : (int)rint(1.0 + i * (target_layers - 4.0) / (taps.count - 1));
    }
    return checked(taps, top, KEY, target_layers);
}

ts_taps ts_taps_read(ts_json_fields top, int target_layers) {
    static const char KEY[] = "aux_hidden_state_layer_ids";
    if (ts_is_eagle3_form(top)) {
        return read_eagle3(top, target_layers);
    }
    if (!ts_is_speculators_form(top)) {
        return read_dflash(top, target_layers);
    }
    ts_taps taps = read_inputs(top, KEY, target_layers);
    if (taps.count == 0) {
        ts_json_refuse(top, TS_INVALID, "%s is missing", KEY);
    }
    return taps;
}

ts_status ts_taps_parse(const char *list, int target_layers, ts_taps *out) {
    *out = (ts_taps){0};
    for (const char *next = list; out->count < TS_MAX_TAPS;) {
        char *end;
        long layer = strtol(next, &end, 10);
        if (end == next || layer < 0 || layer > TS_MAX_LAYERS || (*end != ',' && *end != '\0')) {
            break;
        }
        out->layers[out->count++] = (int)layer;
        if (*end == '\0') {
            return ts_taps_check(out, target_layers);
        }
        next = end + 1;
    }
    return TS_FAIL(TS_INVALID, "'%s' is not a list of up to %d layers, such as 1,29,57", list, TS_MAX_TAPS);
}
