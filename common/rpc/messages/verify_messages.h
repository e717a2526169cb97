/* The messages of Verifier.Verify as plain structs; proto/treespec/v1/verifier.proto says what the fields mean. They
 * own nothing. Their strings are terminated, and are for people or for comparison. */
#ifndef TS_COMMON_RPC_MESSAGES_VERIFY_MESSAGES_H
#define TS_COMMON_RPC_MESSAGES_VERIFY_MESSAGES_H

#include "common/batch/sampling.h"
#include "common/decoder/config.h"
#include "common/grammar/source.h"
#include "kernels/batch.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors travel as they lie in memory");

enum {
    TS_PROTOCOL_VERSION = 1,
    TS_MAX_BATCH_TREES = 4096,
    TS_MAX_PREFILL_STOP_TOKENS = 2048,
    TS_MAX_SEQUENCE_ERROR_BYTES = 200, /* of its message, terminator included */
};

/* A packed tensor. One that was received is aligned for any type, but its length is whatever the peer chose. */
typedef struct ts_packed {
    const void *data;
    size_t bytes;
} ts_packed;

typedef struct ts_model_identity {
    uint32_t vocabulary, hidden, layers;
    const char *fingerprint;
} ts_model_identity;

static inline ts_model_identity ts_model_identity_of(const ts_target_config *config, const char *fingerprint) {
    return (ts_model_identity){(uint32_t)config->vocabulary, (uint32_t)config->decoder.hidden,
                               (uint32_t)config->decoder.layers, fingerprint};
}

typedef struct ts_hello {
    uint32_t protocol_version;
    ts_model_identity model;
    const uint32_t *taps;
    size_t tap_count;
    const char *projection_fingerprint;
    bool interleave, heartbeats;
} ts_hello;

typedef struct ts_prefill {
    uint64_t sequence_id;
    ts_packed tokens;
    bool skip_features, want_logits;
    uint32_t features_from, reserve_tokens;
    ts_sampling sampling;
    uint32_t generated_tokens, headroom_tokens;
    uint64_t cache_salt;
    ts_grammar_source grammar;
    uint32_t min_tokens;
    ts_packed stop_tokens;
    bool score_prompt;
} ts_prefill;

typedef struct ts_tree_batch {
    ts_packed sequence_ids, rounds, offsets, tokens, parents;
    bool want_logits;
    ts_packed drop_features;
} ts_tree_batch;

typedef struct ts_release {
    const uint64_t *sequence_ids;
    size_t count;
} ts_release;

typedef struct ts_welcome {
    uint32_t protocol_version;
    ts_model_identity model;
    ts_dtype feature_dtype;
    uint32_t feature_width, max_context, max_tree_nodes, max_sequences, max_message_bytes;
    const char *device, *kernels;
    bool on_gpu, projected;
    const char *projection_fingerprint;
    bool full_sampling;
    uint64_t instance_id;
    const char *numerics, *device_id;
    bool drops_features, parts_caches;
    const char *weights_digest, *tokenizer_digest;
    bool obeys_grammars, obeys_min_tokens, scores_prompts;
} ts_welcome;

typedef struct ts_sequence_error {
    uint64_t sequence_id;
    ts_status status; /* TS_OK where there is no error */
    const char *message;
} ts_sequence_error;

typedef struct ts_prefill_chunk {
    uint64_t sequence_id;
    uint32_t first_position, positions;
    ts_packed features, logits;
    bool done;
    int32_t token;
    float logprob;
    ts_sequence_error error;
    bool cached;
    ts_packed top_logprobs; /* ts_choice */
    ts_packed scores;       /* ts_choice */
} ts_prefill_chunk;

typedef struct ts_acceptance {
    ts_packed sequence_ids, offsets, nodes, tokens, logprobs, features, logits;
    const ts_sequence_error *errors;
    size_t error_count;
    double device_seconds;
    ts_packed top_logprobs; /* ts_choice */
    uint32_t step_rows, other_nodes, other_tokens, open_sequences;
    double step_seconds;
} ts_acceptance;

typedef struct ts_released {
    uint32_t open_sequences, free_cache_tokens, total_cache_tokens, cached_tokens;
    bool draining;
} ts_released;

/* A request and its answer have the same kind. */
typedef enum ts_verify_kind {
    TS_VERIFY_HELLO,
    TS_VERIFY_PREFILL,
    TS_VERIFY_TREES,
    TS_VERIFY_RELEASE,
    TS_VERIFY_WORKING, /* It is no request's, and has no content. */
} ts_verify_kind;

typedef struct ts_verify_request {
    ts_verify_kind kind;
    union {
        ts_hello hello;
        ts_prefill prefill;
        ts_tree_batch trees;
        ts_release release;
    };
} ts_verify_request;

typedef struct ts_verify_response {
    ts_verify_kind kind;
    union {
        ts_welcome welcome;
        ts_prefill_chunk chunk;
        ts_acceptance acceptance;
        ts_released released;
    };
} ts_verify_response;

/* An Acceptance takes at most TS_ACCEPTANCE_BASE_BYTES, and this much for each tree. `longest_path` counts the root;
 * `token_bytes` is the features and top_logprobs of one token, and `logit_bytes` for the whole tree. */
enum {
    TS_ACCEPTANCE_BASE_BYTES = 160
};
static inline size_t ts_acceptance_bytes(int longest_path, size_t token_bytes, size_t logit_bytes) {
    size_t fixed = 64 + TS_MAX_SEQUENCE_ERROR_BYTES;
    return fixed + (size_t)longest_path * (2 * sizeof(int32_t) + sizeof(float) + token_bytes) + logit_bytes;
}

#endif
