#include "verifier_svc/server/hello.h"

#include "common/base/log.h"
#include "common/rpc/messages/verify_codec.h"

#include <string.h>

static ts_status check_size(const char *name, uint32_t expected, uint32_t actual) {
    if (expected != 0 && expected != actual) {
        return TS_FAIL(TS_MISMATCH, "the drafter expects a target with %s %u, but the verifier's has %u", name,
                       expected, actual);
    }
    return TS_OK;
}

static ts_status check_model(const ts_model_identity *expected, const ts_model_identity *actual) {
    TS_TRY(check_size("vocab_size", expected->vocabulary, actual->vocabulary));
    TS_TRY(check_size("hidden_size", expected->hidden, actual->hidden));
    TS_TRY(check_size("num_layers", expected->layers, actual->layers));
    if (expected->fingerprint[0] != '\0' && strcmp(expected->fingerprint, actual->fingerprint) != 0) {
        return TS_FAIL(TS_MISMATCH, "the drafter expects a target with fingerprint %.64s, but the verifier's has %s",
                       expected->fingerprint, actual->fingerprint);
    }
    return TS_OK;
}

static ts_status read_taps(const ts_hello *hello, uint32_t layers, ts_taps *out) {
    if (hello->tap_count > TS_MAX_TAPS) {
        return TS_FAIL(TS_INVALID, "the drafter taps %zu layers; the limit is %d", hello->tap_count, TS_MAX_TAPS);
    }
    out->count = (int)hello->tap_count;
    for (int i = 0; i < out->count; i++) {
        out->layers[i] = (int)hello->taps[i];
    }
    return ts_taps_check(out, (int)layers);
}

/* NULL if the drafter's features can be projected. */
static const char *why_not_project(const ts_projection_identity *held, const ts_hello *hello) {
    if (hello->projection_fingerprint[0] == '\0') {
        return "it did not ask for projected ones";
    }
    if (held->taps == 0) {
        return "this verifier was started without --drafter";
    }
    if (strcmp(hello->projection_fingerprint, held->fingerprint) != 0) {
        return "its fc is not the one that this verifier holds";
    }
    return hello->tap_count == (size_t)held->taps ? NULL : "its fc takes another number of taps than it asked for";
}

static void choose_features(ts_peer *peer, const ts_hello *hello) {
    const char *obstacle = why_not_project(&peer->verifier->projection, hello);
    peer->taps.projected = obstacle == NULL;
    if (peer->taps.projected) {
        ts_log_info("a drafter gets projected features: its fc is the one that this verifier holds");
    } else if (peer->taps.count > 0) {
        ts_log_info("a drafter gets raw taps as features: %s", obstacle);
    }
}

/* Recording a graph takes longer than several steps, and `auto` soon tries every size of tree. So a lone short
 * sequence's are recorded now, and not during the first request. */
static ts_status rehearse(const ts_peer *peer) {
    enum {
        MOST_ROWS = 65
    };
    static const int SIZES[] = {1, 8, 16, 24, 32, 40, 48, 56, 64, MOST_ROWS}; /* one for each padded size */
    static const int32_t TOKENS[MOST_ROWS] = {0};
    static const int32_t PARENTS[MOST_ROWS] = {-1};
    ts_verifier *verifier = peer->verifier;
    ts_page_pool *pool = ts_engine_pages(verifier->engine);
    ts_kv_sequence sequence = {0};
    bool has_room =
        verifier->welcome.max_context >= MOST_ROWS && ts_page_pool_reserve(pool, &sequence, MOST_ROWS) == TS_OK;
    ts_status status = TS_OK;
    for (size_t i = 0; has_room && i < sizeof SIZES / sizeof *SIZES && status == TS_OK; i++) {
        int rows = SIZES[i];
        ts_step_item tree = {
            .sequence = &sequence, .tokens = TOKENS, .parents = PARENTS, .rows = rows, .outputs = rows};
        sequence.length = 0;
        status = ts_tp_group_step(verifier->group, &peer->taps, &tree, 1, (ts_mask_writer){0}, &(ts_step_result){0});
    }
    ts_page_pool_release(pool, &sequence);
    return status;
}

ts_status ts_peer_greet(ts_peer *peer, const ts_hello *hello) {
    ts_welcome welcome = peer->verifier->welcome;
    if (hello->protocol_version != welcome.protocol_version) {
        return TS_FAIL(TS_MISMATCH, "the drafter speaks protocol version %u, but the verifier speaks %u",
                       hello->protocol_version, welcome.protocol_version);
    }
    TS_TRY(check_model(&hello->model, &welcome.model));
    TS_TRY(read_taps(hello, welcome.model.layers, &peer->taps));
    choose_features(peer, hello);
    if (peer->verifier->rehearses) {
        peer->verifier->rehearses = false;
        TS_TRY(rehearse(peer));
    }
    welcome.projected = peer->taps.projected;
    welcome.projection_fingerprint = peer->verifier->projection.fingerprint;
    welcome.feature_width = (uint32_t)ts_feature_width(&peer->taps, (int)welcome.model.hidden);
    peer->feature_bytes = welcome.feature_width * ts_dtype_size(welcome.feature_dtype);
    ts_verify_response_send(peer->stream, &(ts_verify_response){TS_VERIFY_HELLO, .welcome = welcome});
    return TS_OK;
}
