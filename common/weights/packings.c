#include "common/weights/packings.h"

#include "common/weights/tensors.h"

#include <string.h>

enum {
    WORD_BITS = 32,
};

typedef struct packing {
    const char *codes, *scales, *zero_points, *whole_scale; /* the tensors' suffixes; the last two may be NULL */
    ts_dtype unit;                                          /* what the codes are packed into */
    ts_code_order order; /* Unless it is by rows, the scales and zero points are transposed too. */
    uint32_t zero_bias;
    bool divides;
} packing;

static const packing PACKINGS[TS_PACKINGS] = {
    [TS_PACKED_INTEGERS] = {".weight_packed", ".weight_scale", ".weight_zero_point", .unit = TS_I32},
    [TS_PACKED_AWQ] = {".qweight", ".scales", ".qzeros", .unit = TS_I32, .order = TS_AWQ_ORDER},
    [TS_PACKED_GPTQ] = {".qweight", ".scales", ".qzeros", .unit = TS_I32, .order = TS_GPTQ_ORDER,
                        .zero_bias = 0x11111111},
    [TS_PACKED_GPTQ_V2] = {".qweight", ".scales", ".qzeros", .unit = TS_I32, .order = TS_GPTQ_ORDER},
    [TS_PACKED_FP8] = {".weight", ".weight_scale", .unit = TS_F8_E4M3},
    [TS_PACKED_NVFP4] = {".weight_packed", ".weight_scale", NULL, ".weight_global_scale", .unit = TS_U8,
                         .divides = true},
    [TS_PACKED_MODELOPT_NVFP4] = {".weight", ".weight_scale", NULL, ".weight_scale_2", .unit = TS_U8},
};

/* DeepSeek's name for FP8's scales. They are named for undoing the quantisation, so they multiply too. */
static const char INVERSE_SCALES[] = ".weight_scale_inv";

bool ts_is_packed(const ts_loader *loader, const char *module) {
    if (ts_loader_assumes(loader)) {
        return ts_quant_config_covers(&loader->packing, module);
    }
    return ts_has_tensor(loader, module, ".weight_packed") || ts_has_tensor(loader, module, ".qweight") ||
           ts_has_tensor(loader, module, ".weight_scale") || ts_has_tensor(loader, module, INVERSE_SCALES);
}

/* `size` is in the weight's own order: its rows' axis first. */
static ts_status find_table(ts_loader *loader, ts_weight *weight, const char *suffix, ts_dtype dtype, ts_extent size,
                            ts_table *out) {
    bool is_transposed = weight->order != TS_ROW_ORDER;
    ts_tensor_form form = {
        dtype, 2, {is_transposed ? size.columns : size.rows, is_transposed ? size.rows : size.columns}};
    ts_tensor tensor;
    TS_TRY(ts_find_tensor(loader, weight->name, suffix, form, &tensor));
    size_t element = ts_dtype_size(tensor.dtype);
    size_t line = form.shape[1] * element;
    *out = (ts_table){tensor.data, tensor.dtype, is_transposed ? element : line, is_transposed ? line : element};
    weight->file = tensor.file;
    return TS_OK;
}

static ts_status find_codes(ts_loader *loader, ts_weight *weight, const packing *kind, int rows) {
    int bits = ts_encoding_bits(weight->format.encoding) == 4 ? 4 : 8;
    int per_unit = (kind->unit == TS_I32 ? WORD_BITS : 8) / bits;
    ts_extent size = kind->order == TS_AWQ_ORDER ? (ts_extent){ts_ceil_div(rows, per_unit), weight->columns}
                                                 : (ts_extent){rows, ts_ceil_div(weight->columns, per_unit)};
    TS_TRY(find_table(loader, weight, kind->codes, kind->unit, size, &weight->codes));
    bool is_by_rows = kind->order == TS_ROW_ORDER;
    weight->rows = (ts_matrix_rows){.values = is_by_rows ? weight->codes.data : NULL,
                                    .value_stride = is_by_rows ? weight->codes.row_step
                                                               : (size_t)ts_ceil_div(weight->columns * bits, 8),
                                    .rows = rows};
    return TS_OK;
}

/* The last group of either axis may be short. */
static ts_status find_scales(ts_loader *loader, ts_weight *weight, const packing *kind) {
    ts_weight_format *format = &weight->format;
    ts_extent groups = {ts_ceil_div(weight->rows.rows, format->group_rows),
                        ts_ceil_div(weight->columns, format->group_columns)};
    const char *suffix = ts_has_tensor(loader, weight->name, INVERSE_SCALES) ? INVERSE_SCALES : kind->scales;
    TS_TRY(
        find_table(loader, weight, suffix, format->encoding == TS_FP4 ? TS_F8_E4M3 : TS_F32, groups, &weight->scales));
    format->dtype = weight->rows.dtype = weight->scales.dtype;
    if (format->encoding == TS_UINT4) {
        groups.rows = ts_ceil_div(groups.rows, TS_WORD_NIBBLES);
        return find_table(loader, weight, kind->zero_points, TS_I32, groups, &weight->zero_points);
    }
    return kind->whole_scale != NULL
               ? find_table(loader, weight, kind->whole_scale, TS_F32, (ts_extent){1, 1}, &weight->whole_scale)
               : TS_OK;
}

/* GPTQ lists each input's group, which activation order makes other than its neighbours'. */
static ts_status require_groups_in_order(ts_loader *loader, const ts_weight *weight) {
    if (!ts_has_tensor(loader, weight->name, ".g_idx")) {
        return TS_OK;
    }
    ts_tensor groups;
    TS_TRY(ts_find_tensor(loader, weight->name, ".g_idx", (ts_tensor_form){TS_I32, 1, {weight->columns}}, &groups));
    for (int column = 0; column < weight->columns && !loader->planning; column++) {
        int32_t group;
        memcpy(&group, (const char *)groups.data + column * sizeof group, sizeof group);
        if (group != column / weight->format.group_columns) {
            return TS_FAIL(
                TS_UNSUPPORTED,
                "%s: %s.g_idx reorders the inputs, which is not supported; use a checkpoint made without desc_act",
                groups.file, weight->name);
        }
    }
    return TS_OK;
}

/* Each of these would change what the codes mean. */
static ts_status refuse_other_tensors(const ts_loader *loader, const ts_weight *weight) {
    static const char *const SUFFIXES[] = {".weight_zero_point", ".weight_g_idx", ".pre_quant_scale"};
    for (size_t i = weight->format.encoding == TS_UINT4; i < sizeof SUFFIXES / sizeof *SUFFIXES; i++) {
        if (ts_has_tensor(loader, weight->name, SUFFIXES[i])) {
            return TS_FAIL(TS_UNSUPPORTED, "%s: tensor %s%s is not supported in the %s that the config describes",
                           weight->file, weight->name, SUFFIXES[i], ts_weight_format_name(weight->format));
        }
    }
    return TS_OK;
}

ts_status ts_find_packed(ts_loader *loader, ts_weight *weight, int rows) {
    ts_weight_scheme scheme = ts_quant_config_scheme(&loader->packing, weight->name);
    if (scheme.packing == TS_UNPACKED && ts_has_tensor(loader, weight->name, ".weight_packed")) {
        scheme = (ts_weight_scheme){TS_PACKED_INTEGERS, TS_INT4, {1, TS_INT4_GROUP}}; /* as Kimi's are */
    }
    if (scheme.packing == TS_UNPACKED) {
        return TS_FAIL(TS_MISMATCH, "%s: %s is FP8 or otherwise quantised, but no quantization_config says so",
                       ts_checkpoint_config(loader->checkpoint, NULL).file, weight->name);
    }
    const packing *kind = &PACKINGS[scheme.packing];
    weight->format =
        (ts_weight_format){scheme.encoding, .group_rows = scheme.group.rows, .group_columns = scheme.group.columns};
    weight->order = kind->order;
    weight->zero_bias = kind->zero_bias;
    weight->divides = kind->divides;
    TS_TRY(find_codes(loader, weight, kind, rows));
    TS_TRY(find_scales(loader, weight, kind));
    TS_TRY(require_groups_in_order(loader, weight));
    weight->expands = !ts_weight_suits_kernels(weight);
    return refuse_other_tensors(loader, weight);
}
