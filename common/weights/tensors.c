#include "common/weights/tensors.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    FULL_NAME_BYTES = 3 * TS_MAX_TENSOR_NAME,
};

typedef struct shape_text {
    char text[TS_MAX_TENSOR_RANK * 24];
} shape_text;

static shape_text describe_shape(const int64_t *shape, int rank) {
    shape_text out = {""};
    for (int axis = 0, used = 0; axis < rank; axis++) {
        used += snprintf(out.text + used, sizeof out.text - used, "%s%" PRId64, axis > 0 ? ", " : "", shape[axis]);
    }
    return out;
}

static bool is_scalar(const int64_t *shape, int rank) {
    for (int axis = 0; axis < rank; axis++) {
        if (shape[axis] != 1) {
            return false;
        }
    }
    return true;
}

/* Writers give a lone number the shape [], [1] or [1, 1]. */
static bool has_shape(const ts_tensor *tensor, const ts_tensor_form *form) {
    return (tensor->rank == form->rank && memcmp(tensor->shape, form->shape, form->rank * sizeof *form->shape) == 0) ||
           (is_scalar(tensor->shape, tensor->rank) && is_scalar(form->shape, form->rank));
}

ts_status ts_find_tensor(ts_loader *loader, const char *stem, const char *suffix, ts_tensor_form form, ts_tensor *out) {
    char name[FULL_NAME_BYTES];
    snprintf(name, sizeof name, "%s%s", stem, suffix);
    bool is_float = form.dtype == TS_F32;
    if (ts_loader_assumes(loader)) {
        *out = (ts_tensor){.dtype = is_float ? loader->assumed_dtype : form.dtype, .file = "config.json"};
        return TS_OK;
    }
    TS_TRY(ts_checkpoint_tensor(loader->checkpoint, name, out));
    if (!has_shape(out, &form)) {
        return TS_FAIL(TS_MISMATCH, "%s: tensor %s has shape [%s], but config.json gives it [%s]", out->file, name,
                       describe_shape(out->shape, out->rank).text, describe_shape(form.shape, form.rank).text);
    }
    if (is_float ? !ts_dtype_is_float(out->dtype) : out->dtype != form.dtype) {
        return TS_FAIL(TS_MISMATCH, "%s: tensor %s has type %s, not %s", out->file, name, ts_dtype_name(out->dtype),
                       is_float ? "bf16, f16 or f32" : ts_dtype_name(form.dtype));
    }
    if (loader->digest != NULL && !loader->planning) {
        ts_weights_digest_pass(loader->digest, name);
    }
    return loader->digest != NULL && loader->planning ? ts_weights_digest_list(loader->digest, name, out) : TS_OK;
}

bool ts_has_tensor(const ts_loader *loader, const char *stem, const char *suffix) {
    char name[FULL_NAME_BYTES];
    snprintf(name, sizeof name, "%s%s", stem, suffix);
    return ts_checkpoint_has(loader->checkpoint, name);
}
