/* Finds a model's weights in its checkpoint. loader.c moves them to the device. */
#include "common/weights/packings.h"
#include "common/weights/tensors.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* Random weights keep a product's outputs as large as its inputs, except that a sublayer adds only this much to the
 * residual stream. A token's embedding then outweighs what all tokens share, so tokens stay distinct through every
 * layer and spread evenly over the experts. */
static const float RANDOM_SUBLAYER_GAIN = 0.1F;

bool ts_loader_has(const ts_loader *loader, const char *name) {
    return ts_has_tensor(loader, loader->scope, name);
}

static ts_status find_values(ts_loader *loader, ts_weight *weight, const char *suffix, ts_tensor_form form) {
    ts_tensor values;
    TS_TRY(ts_find_tensor(loader, weight->name, suffix, form, &values));
    weight->file = values.file;
    weight->format = (ts_weight_format){.encoding = TS_PLAIN, .dtype = values.dtype};
    weight->rows = (ts_matrix_rows){.values = values.data,
                                    .value_stride = form.shape[form.rank - 1] * ts_dtype_size(values.dtype),
                                    .dtype = values.dtype,
                                    .rows = (int)form.shape[form.rank - 2]};
    return TS_OK;
}

static ts_status find_in_any_format(ts_loader *loader, ts_weight *weight, int rows) {
    return ts_is_packed(loader, weight->name)
               ? ts_find_packed(loader, weight, rows)
               : find_values(loader, weight, ".weight", (ts_tensor_form){TS_F32, 2, {rows, weight->columns}});
}

static float random_deviation(const char *module, int columns) {
    bool ends_sublayer =
        strstr(module, "o_proj") != NULL || strstr(module, "out_proj") != NULL || strstr(module, "down_proj") != NULL;
    return (ends_sublayer ? RANDOM_SUBLAYER_GAIN : 1.0F) / sqrtf((float)columns);
}

static ts_weight empty_weight(const ts_loader *loader, const char *module, int columns) {
    ts_weight weight = {
        .columns = columns, .deviation = random_deviation(module, columns), .activations = loader->activations};
    snprintf(weight.name, sizeof weight.name, "%s%s", loader->scope, module);
    return weight;
}

ts_weight ts_find_stacked_weight(ts_loader *loader, const char *name, int member, int count, int rows, int columns) {
    ts_weight weight = empty_weight(loader, name, columns);
    if (loader->status == TS_OK) {
        loader->status = find_values(loader, &weight, "", (ts_tensor_form){TS_F32, 3, {count, rows, columns}});
    }
    return loader->status == TS_OK ? ts_weight_rows(weight, (ts_range){member * rows, rows}) : weight;
}

ts_weight ts_find_table(ts_loader *loader, const char *name, int rows, int columns) {
    ts_weight weight = empty_weight(loader, name, columns);
    if (loader->status == TS_OK) {
        loader->status = find_values(loader, &weight, "", (ts_tensor_form){TS_F32, 2, {rows, columns}});
    }
    return weight;
}

ts_weight ts_find_biased_weight(ts_loader *loader, const char *module, int rows, int columns) {
    ts_weight weight = empty_weight(loader, module, columns);
    if (loader->status == TS_OK) {
        loader->status = find_in_any_format(loader, &weight, rows);
    }
    return weight;
}

ts_weight ts_find_weight(ts_loader *loader, const char *module, int rows, int columns) {
    ts_weight weight = ts_find_biased_weight(loader, module, rows, columns);
    if (loader->status == TS_OK && ts_has_tensor(loader, weight.name, ".bias")) {
        loader->status = TS_FAIL(TS_UNSUPPORTED, "%s: %s has a bias, which is not supported", weight.file, weight.name);
    }
    return weight;
}

bool ts_require_unpacked(ts_loader *loader, const ts_weight *weight) {
    if (loader->status == TS_OK && ts_weight_is_quantised(weight)) {
        loader->status = TS_FAIL(TS_UNSUPPORTED, "%s: %s cannot be %s", weight->file, weight->name,
                                 ts_weight_format_name(weight->format));
    }
    return loader->status == TS_OK;
}

ts_weight ts_weight_columns(ts_loader *loader, ts_weight weight, ts_range columns) {
    return loader->status == TS_OK ? ts_weight_cut_columns(weight, columns) : weight;
}

void ts_require_no_layer(ts_loader *loader, int layer) {
    char stem[2 * TS_MAX_TENSOR_NAME];
    snprintf(stem, sizeof stem, "%s%d", loader->scope, layer);
    if (ts_has_tensor(loader, stem, ".input_layernorm.weight")) {
        ts_json_refuse(ts_checkpoint_config(loader->checkpoint, &loader->status), TS_MISMATCH,
                       "num_hidden_layers gives %d layers, but the weights also hold %s", layer, stem);
    }
}
