#include "drafter_svc/api/http/served_model.h"

#include "common/base/log.h"
#include "common/formats/file.h"
#include "common/formats/json.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

static void read_sampling(ts_json_fields file, ts_sampling *out) {
    out->temperature = (float)ts_json_number_or(file, "temperature", 0, FLT_MAX, out->temperature);
    out->temperature = ts_json_bool_or(file, "do_sample", true) ? out->temperature : 0;
    out->top_p = (float)ts_json_number_or(file, "top_p", 0, 1, out->top_p);
    out->min_p = (float)ts_json_number_or(file, "min_p", 0, 1, 0);
    int top_k = ts_json_int_or(file, "top_k", -1, INT32_MAX, 0);
    out->top_k = top_k > 0 ? (uint32_t)top_k : 0;
    out->repetition_penalty = (float)ts_json_number_or(file, "repetition_penalty", 0.01, 100, 0);
}

static ts_status load_sampling(const char *folder, ts_sampling *out) {
    char path[PATH_MAX];
    TS_TRY(ts_path_join(folder, "generation_config.json", path));
    if (!ts_path_is_present(path)) {
        ts_log_info("the model has no generation_config.json, so the defaults for sampling stay");
        return TS_OK;
    }
    json_t *object;
    TS_TRY(ts_json_load(path, &object));
    ts_status status = TS_OK;
    read_sampling((ts_json_fields){object, path, &status}, out);
    json_decref(object);
    TS_TRY(status);
    ts_log_info("sampling over HTTP defaults to temperature %g, top_p %g, top_k %u, min_p %g and repetition_penalty %g",
                (double)out->temperature, (double)out->top_p, out->top_k, (double)out->min_p,
                out->repetition_penalty != 0 ? (double)out->repetition_penalty : 1);
    return TS_OK;
}

static const char *own_copy(const ts_served_model *model, ts_rpc_text name) {
    for (int i = 0; i < model->name_count; i++) {
        if (name.bytes == strlen(model->names[i]) && memcmp(name.data, model->names[i], name.bytes) == 0) {
            return model->names[i];
        }
    }
    return NULL;
}

static ts_status add_name(ts_served_model *model, const char *name) {
    if (own_copy(model, ts_rpc_text_of(name)) != NULL) {
        return TS_OK;
    }
    char *copy = malloc(strlen(name) + 1);
    if (copy == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    model->names[model->name_count++] = ts_rpc_text_repair(ts_rpc_text_of(name), copy, strlen(name) + 1);
    return TS_OK;
}

ts_status ts_served_model_open(const ts_text_model *text, const char *folder, const char *typed_name,
                               const ts_serving_options *options, ts_served_model *out) {
    *out = (ts_served_model){.text = text, .parse_special = options->parse_special, .sampling = TS_DEFAULT_SAMPLING};
    for (int i = 0; i < options->served_model_names.count; i++) {
        TS_TRY(add_name(out, options->served_model_names.values[i]));
    }
    TS_TRY(out->name_count == 0 ? add_name(out, typed_name) : TS_OK);
    return options->generation_config == TS_GENERATION_CONFIG_AUTO ? load_sampling(folder, &out->sampling) : TS_OK;
}

void ts_served_model_close(ts_served_model *model) {
    for (int i = 0; i < model->name_count; i++) {
        free(model->names[i]);
    }
}

ts_status ts_served_model_find_name(const ts_served_model *model, ts_rpc_text name, const char **out) {
    const char *found = own_copy(model, name);
    if (found == NULL) {
        return TS_FAIL(TS_NOT_FOUND, "the model \"%.*s\" is not served here; the one that is has the name \"%s\"",
                       (int)(name.bytes < 200 ? name.bytes : 200), name.data, model->names[0]);
    }
    *out = found;
    return TS_OK;
}
