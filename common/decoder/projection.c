#include "common/decoder/projection.h"

#include "common/decoder/taps.h"
#include "kernels/base/arithmetic.h"

#include <openssl/evp.h>
#include <stdio.h>

enum {
    SAMPLED_ROWS = 16
};

static const char NO_HASH[] = "OpenSSL cannot compute SHA-256";

/* Norm -1 is the joint one, and the others are each tap's. Gives false if the config has no such norm. */
static bool name_norm(ts_json_fields top, int norm, char name[TS_MAX_TENSOR_NAME]) {
    snprintf(name, TS_MAX_TENSOR_NAME, norm < 0 ? "input_norm.weight" : "fc_norm.%d.weight", norm);
    bool has_joint = ts_json_bool_or(ts_json_child(top, "eagle_config"), "norm_before_fc",
                                     ts_json_bool_or(top, "norm_before_fc", false));
    return ts_is_eagle3_form(top) && (norm < 0 ? has_joint : ts_json_bool_or(top, "fc_norm", false));
}

ts_tap_norms ts_tap_norms_load(ts_loader *loader, int taps, int hidden) {
    ts_json_fields top = ts_checkpoint_config(loader->checkpoint, &loader->status);
    ts_tap_norms norms = {.taps = taps, .hidden = hidden};
    norms.epsilon = (float)ts_json_number_or(ts_drafter_layer_settings(top), "rms_norm_eps", 0.0, 1.0, 1e-6);
    char name[TS_MAX_TENSOR_NAME];
    norms.joint = name_norm(top, -1, name) ? ts_load_vector(loader, name, taps * hidden) : NULL;
    for (int tap = 0; tap < taps && name_norm(top, tap, name); tap++) {
        norms.each[tap] = ts_load_vector(loader, name, hidden);
    }
    return norms;
}

void ts_tap_norms_apply(ts_device *device, const ts_tap_norms *norms, ts_view taps, int rows) {
    for (int norm = -1; norm < norms->taps; norm++) {
        ts_view columns = ts_view_from_column(taps, ts_max(norm, 0) * norms->hidden);
        const float *weight = norm < 0 ? norms->joint : norms->each[norm];
        if (weight != NULL) {
            ts_op_norm(device, &(ts_norm_params){.out = columns,
                                                 .in = columns,
                                                 .weight = weight,
                                                 .epsilon = norms->epsilon,
                                                 .rows = rows,
                                                 .width = (norm < 0 ? norms->taps : 1) * norms->hidden});
        }
    }
}

static ts_status find_fc(ts_checkpoint *drafter, int hidden, ts_tensor *fc, int *taps) {
    TS_TRY(ts_checkpoint_tensor(drafter, "fc.weight", fc));
    if (fc->rank != 2 || fc->shape[0] != hidden || fc->shape[1] % hidden != 0 || fc->shape[1] < hidden ||
        fc->shape[1] / hidden > TS_MAX_TAPS) {
        return TS_FAIL(TS_MISMATCH,
                       "%s: fc.weight has %lld rows, and does not join 1 to %d taps of the target's "
                       "hidden_size %d",
                       fc->file, fc->rank > 0 ? (long long)fc->shape[0] : 0, TS_MAX_TAPS, hidden);
    }
    *taps = (int)(fc->shape[1] / hidden);
    return TS_OK;
}

ts_status ts_projection_taps(ts_checkpoint *drafter, const ts_target_config *target, int *taps) {
    ts_status status = TS_OK;
    ts_json_fields top = ts_checkpoint_config(drafter, &status);
    *taps = 0;
    if (ts_is_sibling_form(top)) {
        return status;
    }
    if (!ts_checkpoint_is_config_only(drafter)) {
        return find_fc(drafter, target->decoder.hidden, &(ts_tensor){0}, taps);
    }
    *taps = ts_taps_read(top, target->decoder.layers).count;
    return status;
}

static ts_status hash_bytes(EVP_MD_CTX *hash, const void *data, size_t bytes) {
    return EVP_DigestUpdate(hash, data, bytes) == 1 ? TS_OK : TS_FAIL(TS_INTERNAL, "%s", NO_HASH);
}

static ts_status hash_weights(EVP_MD_CTX *hash, ts_checkpoint *drafter, int taps, int row_step) {
    ts_tensor tensor;
    TS_TRY(ts_checkpoint_tensor(drafter, "fc.weight", &tensor));
    size_t row_bytes = (size_t)tensor.shape[1] * ts_dtype_size(tensor.dtype);
    for (int64_t row = 0; row < tensor.shape[0]; row += row_step) {
        TS_TRY(hash_bytes(hash, (const char *)tensor.data + row * row_bytes, row_bytes));
    }
    ts_status status = TS_OK;
    for (int norm = -1; norm < taps; norm++) {
        char name[TS_MAX_TENSOR_NAME];
        if (name_norm(ts_checkpoint_config(drafter, &status), norm, name)) {
            TS_TRY(ts_checkpoint_tensor(drafter, name, &tensor));
            TS_TRY(hash_bytes(hash, tensor.data, tensor.rank == 1 ? tensor.shape[0] * ts_dtype_size(tensor.dtype) : 0));
        }
    }
    return status;
}

ts_status ts_projection_identify(ts_checkpoint *drafter, const ts_target_config *target, bool sampled,
                                 ts_projection_identity *out) {
    *out = (ts_projection_identity){0};
    TS_TRY(ts_projection_taps(drafter, target, &out->taps));
    if (out->taps == 0) {
        return TS_OK;
    }
    unsigned char digest[EVP_MAX_MD_SIZE];
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    int row_step = sampled ? ts_ceil_div(target->decoder.hidden, SAMPLED_ROWS) : 1;
    ts_status status = hash != NULL && EVP_DigestInit_ex(hash, EVP_sha256(), NULL) == 1
                           ? hash_weights(hash, drafter, out->taps, row_step)
                           : TS_FAIL(TS_INTERNAL, "%s", NO_HASH);
    if (status == TS_OK && EVP_DigestFinal_ex(hash, digest, NULL) != 1) {
        status = TS_FAIL(TS_INTERNAL, "%s", NO_HASH);
    }
    EVP_MD_CTX_free(hash);
    for (size_t i = 0; status == TS_OK && i < TS_FINGERPRINT_BYTES / 2; i++) {
        snprintf(out->fingerprint + 2 * i, 3, "%02x", digest[i]);
    }
    return status;
}
