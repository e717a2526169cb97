#include "common/decoder/projection.h"

#include "kernels/base/arithmetic.h"

#include <math.h>
#include <openssl/evp.h>
#include <stdio.h>

enum {
    SAMPLED_ROWS = 16
};

static bool hash_rows(EVP_MD_CTX *hash, const ts_tensor *fc, int row_step, unsigned char digest[EVP_MAX_MD_SIZE]) {
    size_t row_bytes = (size_t)fc->shape[1] * ts_dtype_size(fc->dtype);
    bool sound = hash != NULL && EVP_DigestInit_ex(hash, EVP_sha256(), NULL) == 1;
    for (int64_t row = 0; sound && row < fc->shape[0]; row += row_step) {
        sound = EVP_DigestUpdate(hash, (const char *)fc->data + row * row_bytes, row_bytes) == 1;
    }
    return sound && EVP_DigestFinal_ex(hash, digest, NULL) == 1;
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

/* The speculators form counts the embedding as 0, and so the output of layer j as j + 1. */
static ts_taps read_hidden_state_ids(ts_json_fields top, int target_layers) {
    static const char KEY[] = "aux_hidden_state_layer_ids";
    ts_taps taps = {0};
    taps.count = ts_json_ints(top, KEY, 1, target_layers, taps.layers, TS_MAX_TAPS);
    if (taps.count == 0) {
        ts_json_refuse(top, TS_INVALID, "%s is missing", KEY);
    }
    for (int i = 0; i < taps.count; i++) {
        taps.layers[i]--;
    }
    if (*top.status == TS_OK && ts_taps_check(&taps, target_layers) != TS_OK) {
        ts_json_refuse(top, TS_INVALID, "%s names a layer twice", KEY);
    }
    return taps;
}

bool ts_is_speculators_form(ts_json_fields top) {
    return ts_json_get(top, "speculators_model_type") != NULL;
}

ts_taps ts_projection_read_taps(ts_json_fields top, int target_layers) {
    if (ts_is_speculators_form(top)) {
        return read_hidden_state_ids(top, target_layers);
    }
    ts_json_fields inner = ts_json_child(top, "dflash_config");
    ts_json_fields fields = ts_json_get(inner, "target_layer_ids") != NULL ? inner : top;
    ts_taps taps = {0};
    taps.count = ts_json_ints(fields, "target_layer_ids", 0, INT32_MAX, taps.layers, TS_MAX_TAPS);
    if (taps.count == 0) {
        /* The earliest checkpoints leave the list out, and spread one tap for each of their own layers. */
        taps.count = ts_json_int(top, "num_hidden_layers", 1, INT32_MAX);
        for (int i = 0; i < ts_min(taps.count, TS_MAX_TAPS); i++) {
            taps.layers[i] =
                taps.count == 1 ? target_layers / 2 : (int)rint(1.0 + i * (target_layers - 4.0) / (taps.count - 1));
        }
    }
    if (*fields.status == TS_OK && ts_taps_check(&taps, target_layers) != TS_OK) {
        ts_json_refuse(fields, TS_MISMATCH, "target_layer_ids: %s", ts_error_message());
    }
    return taps;
}

ts_status ts_projection_taps(ts_checkpoint *drafter, const ts_target_config *target, int *taps) {
    ts_tensor fc;
    if (!ts_checkpoint_is_config_only(drafter)) {
        return find_fc(drafter, target->decoder.hidden, &fc, taps);
    }
    ts_status status = TS_OK;
    *taps = ts_projection_read_taps(ts_checkpoint_config(drafter, &status), target->decoder.layers).count;
    return status;
}

ts_status ts_projection_identify(ts_checkpoint *drafter, const ts_target_config *target, bool sampled,
                                 ts_projection_identity *out) {
    ts_tensor fc;
    TS_TRY(find_fc(drafter, target->decoder.hidden, &fc, &out->taps));
    unsigned char digest[EVP_MAX_MD_SIZE];
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    bool hashed = hash_rows(hash, &fc, sampled ? ts_ceil_div(target->decoder.hidden, SAMPLED_ROWS) : 1, digest);
    EVP_MD_CTX_free(hash);
    if (!hashed) {
        return TS_FAIL(TS_INTERNAL, "OpenSSL cannot compute SHA-256");
    }
    for (size_t i = 0; i < TS_FINGERPRINT_BYTES / 2; i++) {
        snprintf(out->fingerprint + 2 * i, 3, "%02x", digest[i]);
    }
    return TS_OK;
}
