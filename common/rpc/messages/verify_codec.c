#include "common/rpc/messages/verify_codec.h"

#include "common/rpc/codes.h"
#include "common/rpc/messages/grammar_codec.h"
#include "common/rpc/messages/sampling_codec.h"
#include "common/rpc/text.h"

#include <grpc/support/alloc.h>
#include <string.h>
#include <treespec/v1/verifier.pb-c.h>

/* Parts that several messages have. */

static ProtobufCBinaryData wire_tensor(ts_packed tensor) {
    return ts_wire_bytes(tensor.data, tensor.bytes);
}

static ts_packed read_tensor(ProtobufCBinaryData wire) {
    return (ts_packed){wire.data, wire.len};
}

static const char *read_string(ts_packet *packet, ProtobufCBinaryData wire) {
    char *copy = ts_packet_alloc(packet, wire.len + 1);
    return ts_rpc_text_repair((ts_rpc_text){(const char *)wire.data, wire.len}, copy, wire.len + 1);
}

static Treespec__V1__ModelIdentity wire_identity(const ts_model_identity *model) {
    Treespec__V1__ModelIdentity wire = TREESPEC__V1__MODEL_IDENTITY__INIT;
    wire.vocab_size = model->vocabulary;
    wire.hidden_size = model->hidden;
    wire.num_layers = model->layers;
    wire.fingerprint = ts_wire_string(model->fingerprint);
    return wire;
}

static ts_model_identity read_identity(ts_packet *packet, const Treespec__V1__ModelIdentity *wire) {
    if (wire == NULL) {
        return (ts_model_identity){.fingerprint = ""};
    }
    return (ts_model_identity){wire->vocab_size, wire->hidden_size, wire->num_layers,
                               read_string(packet, wire->fingerprint)};
}

typedef struct wire_error {
    Treespec__V1__SequenceError wire;
    char message[TS_MAX_SEQUENCE_ERROR_BYTES];
} wire_error;

static Treespec__V1__SequenceError *fill_error(const ts_sequence_error *error, wire_error *out) {
    treespec__v1__sequence_error__init(&out->wire);
    out->wire.sequence_id = error->sequence_id;
    out->wire.code = ts_status_to_grpc(error->status);
    out->wire.message =
        ts_wire_string(ts_rpc_text_repair(ts_rpc_text_of(error->message), out->message, sizeof out->message));
    return &out->wire;
}

static ts_sequence_error read_error(ts_packet *packet, const Treespec__V1__SequenceError *wire) {
    ts_status status = ts_status_from_grpc(wire->code);
    return (ts_sequence_error){wire->sequence_id, status != TS_OK ? status : TS_INTERNAL,
                               read_string(packet, wire->message)};
}

/* Requests. */

static void send_hello(ts_stream *stream, Treespec__V1__VerifyRequest envelope, const ts_hello *hello) {
    Treespec__V1__ModelIdentity model = wire_identity(&hello->model);
    Treespec__V1__Hello wire = TREESPEC__V1__HELLO__INIT;
    wire.protocol_version = hello->protocol_version;
    wire.model = &model;
    wire.tap_layers = (uint32_t *)hello->taps;
    wire.n_tap_layers = hello->tap_count;
    wire.projection_fingerprint = ts_wire_string(hello->projection_fingerprint);
    wire.interleave = hello->interleave;
    wire.heartbeats = hello->heartbeats;
    envelope.kind_case = TREESPEC__V1__VERIFY_REQUEST__KIND_HELLO;
    envelope.hello = &wire;
    ts_stream_send(stream, &envelope.base);
}

static ts_hello read_hello(ts_packet *packet, const Treespec__V1__Hello *wire) {
    return (ts_hello){wire->protocol_version,
                      read_identity(packet, wire->model),
                      wire->tap_layers,
                      wire->n_tap_layers,
                      read_string(packet, wire->projection_fingerprint),
                      wire->interleave,
                      wire->heartbeats};
}

static void send_prefill(ts_stream *stream, Treespec__V1__VerifyRequest envelope, const ts_prefill *prefill) {
    Treespec__V1__Prefill wire = TREESPEC__V1__PREFILL__INIT;
    wire.sequence_id = prefill->sequence_id;
    wire.tokens = wire_tensor(prefill->tokens);
    wire.sampling = ts_sampling_to_wire(&prefill->sampling);
    wire.skip_features = prefill->skip_features;
    wire.features_from = prefill->features_from;
    wire.reserve_tokens = prefill->reserve_tokens;
    wire.want_logits = prefill->want_logits;
    wire.generated_tokens = prefill->generated_tokens;
    wire.headroom_tokens = prefill->headroom_tokens;
    wire.cache_salt = prefill->cache_salt;
    wire.grammar = ts_grammar_to_wire(&prefill->grammar);
    wire.min_tokens = prefill->min_tokens;
    wire.stop_tokens = wire_tensor(prefill->stop_tokens);
    wire.score_prompt = prefill->score_prompt;
    envelope.kind_case = TREESPEC__V1__VERIFY_REQUEST__KIND_PREFILL;
    envelope.prefill = &wire;
    ts_stream_send(stream, &envelope.base);
    gpr_free(wire.sampling);
    gpr_free(wire.grammar);
}

static ts_prefill read_prefill(ts_packet *packet, const Treespec__V1__Prefill *wire) {
    return (ts_prefill){.sequence_id = wire->sequence_id,
                        .tokens = read_tensor(wire->tokens),
                        .skip_features = wire->skip_features,
                        .want_logits = wire->want_logits,
                        .features_from = wire->features_from,
                        .reserve_tokens = wire->reserve_tokens,
                        .sampling = ts_sampling_read(packet, wire->sampling),
                        .generated_tokens = wire->generated_tokens,
                        .headroom_tokens = wire->headroom_tokens,
                        .cache_salt = wire->cache_salt,
                        .grammar = ts_grammar_read(packet, wire->grammar),
                        .min_tokens = wire->min_tokens,
                        .stop_tokens = read_tensor(wire->stop_tokens),
                        .score_prompt = wire->score_prompt};
}

static void send_trees(ts_stream *stream, Treespec__V1__VerifyRequest envelope, const ts_tree_batch *trees) {
    Treespec__V1__TreeBatch wire = TREESPEC__V1__TREE_BATCH__INIT;
    wire.sequence_ids = wire_tensor(trees->sequence_ids);
    wire.rounds = wire_tensor(trees->rounds);
    wire.offsets = wire_tensor(trees->offsets);
    wire.tokens = wire_tensor(trees->tokens);
    wire.parents = wire_tensor(trees->parents);
    wire.want_logits = trees->want_logits;
    wire.drop_features = wire_tensor(trees->drop_features);
    envelope.kind_case = TREESPEC__V1__VERIFY_REQUEST__KIND_TREES;
    envelope.trees = &wire;
    ts_stream_send(stream, &envelope.base);
}

static ts_tree_batch read_trees(const Treespec__V1__TreeBatch *wire) {
    return (ts_tree_batch){.sequence_ids = read_tensor(wire->sequence_ids),
                           .rounds = read_tensor(wire->rounds),
                           .offsets = read_tensor(wire->offsets),
                           .tokens = read_tensor(wire->tokens),
                           .parents = read_tensor(wire->parents),
                           .want_logits = wire->want_logits,
                           .drop_features = read_tensor(wire->drop_features)};
}

static void send_release(ts_stream *stream, Treespec__V1__VerifyRequest envelope, const ts_release *release) {
    Treespec__V1__Release wire = TREESPEC__V1__RELEASE__INIT;
    wire.sequence_ids = (uint64_t *)release->sequence_ids;
    wire.n_sequence_ids = release->count;
    envelope.kind_case = TREESPEC__V1__VERIFY_REQUEST__KIND_RELEASE;
    envelope.release = &wire;
    ts_stream_send(stream, &envelope.base);
}

void ts_verify_request_send(ts_stream *stream, const ts_verify_request *request) {
    Treespec__V1__VerifyRequest envelope = TREESPEC__V1__VERIFY_REQUEST__INIT;
    switch (request->kind) {
    case TS_VERIFY_HELLO:
        send_hello(stream, envelope, &request->hello);
        break;
    case TS_VERIFY_PREFILL:
        send_prefill(stream, envelope, &request->prefill);
        break;
    case TS_VERIFY_TREES:
        send_trees(stream, envelope, &request->trees);
        break;
    case TS_VERIFY_RELEASE:
        send_release(stream, envelope, &request->release);
        break;
    case TS_VERIFY_WORKING:
        break;
    }
}

ts_status ts_verify_request_read(ts_packet *packet, ts_verify_request *out) {
    void *message;
    TS_TRY(ts_packet_unpack(packet, &treespec__v1__verify_request__descriptor, &message));
    const Treespec__V1__VerifyRequest *wire = message;
    switch (wire->kind_case) {
    case TREESPEC__V1__VERIFY_REQUEST__KIND_HELLO:
        *out = (ts_verify_request){TS_VERIFY_HELLO, .hello = read_hello(packet, wire->hello)};
        return TS_OK;
    case TREESPEC__V1__VERIFY_REQUEST__KIND_PREFILL:
        *out = (ts_verify_request){TS_VERIFY_PREFILL, .prefill = read_prefill(packet, wire->prefill)};
        return TS_OK;
    case TREESPEC__V1__VERIFY_REQUEST__KIND_TREES:
        *out = (ts_verify_request){TS_VERIFY_TREES, .trees = read_trees(wire->trees)};
        return TS_OK;
    case TREESPEC__V1__VERIFY_REQUEST__KIND_RELEASE:
        *out = (ts_verify_request){TS_VERIFY_RELEASE,
                                   .release = {wire->release->sequence_ids, wire->release->n_sequence_ids}};
        return TS_OK;
    default:
        return TS_FAIL(TS_INVALID, "the VerifyRequest is empty or of an unknown kind");
    }
}

/* Responses. */

static void send_welcome(ts_stream *stream, Treespec__V1__VerifyResponse envelope, const ts_welcome *welcome) {
    Treespec__V1__ModelIdentity model = wire_identity(&welcome->model);
    Treespec__V1__Welcome wire = TREESPEC__V1__WELCOME__INIT;
    wire.protocol_version = welcome->protocol_version;
    wire.model = &model;
    wire.feature_type = welcome->feature_dtype == TS_F32 ? TREESPEC__V1__FEATURE_TYPE__FEATURE_TYPE_F32
                                                         : TREESPEC__V1__FEATURE_TYPE__FEATURE_TYPE_BF16;
    wire.feature_width = welcome->feature_width;
    wire.max_context = welcome->max_context;
    wire.max_tree_nodes = welcome->max_tree_nodes;
    wire.max_sequences = welcome->max_sequences;
    wire.max_message_bytes = welcome->max_message_bytes;
    wire.device = ts_wire_string(welcome->device);
    wire.kernels = ts_wire_string(welcome->kernels);
    wire.on_gpu = welcome->on_gpu;
    wire.projected = welcome->projected;
    wire.projection_fingerprint = ts_wire_string(welcome->projection_fingerprint);
    wire.drops_features = welcome->drops_features;
    wire.parts_caches = welcome->parts_caches;
    wire.weights_digest = ts_wire_string(welcome->weights_digest);
    wire.tokenizer_digest = ts_wire_string(welcome->tokenizer_digest);
    wire.obeys_grammars = welcome->obeys_grammars;
    wire.obeys_min_tokens = welcome->obeys_min_tokens;
    wire.scores_prompts = welcome->scores_prompts;
    wire.full_sampling = welcome->full_sampling;
    wire.instance_id = welcome->instance_id;
    wire.numerics = ts_wire_string(welcome->numerics);
    wire.device_id = ts_wire_string(welcome->device_id);
    envelope.kind_case = TREESPEC__V1__VERIFY_RESPONSE__KIND_WELCOME;
    envelope.welcome = &wire;
    ts_stream_send(stream, &envelope.base);
}

static ts_status read_welcome(ts_packet *packet, const Treespec__V1__Welcome *wire, ts_welcome *out) {
    bool is_f32 = wire->feature_type == TREESPEC__V1__FEATURE_TYPE__FEATURE_TYPE_F32;
    if (!is_f32 && wire->feature_type != TREESPEC__V1__FEATURE_TYPE__FEATURE_TYPE_BF16) {
        return TS_FAIL(TS_UNSUPPORTED, "feature type %d is not supported", (int)wire->feature_type);
    }
    *out = (ts_welcome){.protocol_version = wire->protocol_version,
                        .model = read_identity(packet, wire->model),
                        .feature_dtype = is_f32 ? TS_F32 : TS_BF16,
                        .feature_width = wire->feature_width,
                        .max_context = wire->max_context,
                        .max_tree_nodes = wire->max_tree_nodes,
                        .max_sequences = wire->max_sequences,
                        .max_message_bytes = wire->max_message_bytes,
                        .device = read_string(packet, wire->device),
                        .kernels = read_string(packet, wire->kernels),
                        .on_gpu = wire->on_gpu,
                        .projected = wire->projected,
                        .projection_fingerprint = read_string(packet, wire->projection_fingerprint),
                        .full_sampling = wire->full_sampling,
                        .drops_features = wire->drops_features,
                        .parts_caches = wire->parts_caches,
                        .obeys_grammars = wire->obeys_grammars,
                        .obeys_min_tokens = wire->obeys_min_tokens,
                        .scores_prompts = wire->scores_prompts,
                        .weights_digest = read_string(packet, wire->weights_digest),
                        .tokenizer_digest = read_string(packet, wire->tokenizer_digest),
                        .instance_id = wire->instance_id,
                        .numerics = read_string(packet, wire->numerics),
                        .device_id = read_string(packet, wire->device_id)};
    return TS_OK;
}

static void send_chunk(ts_stream *stream, Treespec__V1__VerifyResponse envelope, const ts_prefill_chunk *chunk) {
    Treespec__V1__PrefillChunk wire = TREESPEC__V1__PREFILL_CHUNK__INIT;
    wire.sequence_id = chunk->sequence_id;
    wire.first_position = chunk->first_position;
    wire.positions = chunk->positions;
    wire.features = wire_tensor(chunk->features);
    wire.logits = wire_tensor(chunk->logits);
    wire.done = chunk->done;
    wire.token = chunk->token;
    wire.logprob = chunk->logprob;
    wire.cached = chunk->cached;
    wire.top_logprobs = wire_tensor(chunk->top_logprobs);
    wire.scores = wire_tensor(chunk->scores);
    wire_error error;
    wire.error = chunk->error.status != TS_OK ? fill_error(&chunk->error, &error) : NULL;
    envelope.kind_case = TREESPEC__V1__VERIFY_RESPONSE__KIND_PREFILL;
    envelope.prefill = &wire;
    ts_stream_send(stream, &envelope.base);
}

static ts_prefill_chunk read_chunk(ts_packet *packet, const Treespec__V1__PrefillChunk *wire) {
    return (ts_prefill_chunk){.sequence_id = wire->sequence_id,
                              .first_position = wire->first_position,
                              .positions = wire->positions,
                              .features = read_tensor(wire->features),
                              .logits = read_tensor(wire->logits),
                              .done = wire->done,
                              .token = wire->token,
                              .logprob = wire->logprob,
                              .error = wire->error != NULL ? read_error(packet, wire->error) : (ts_sequence_error){0},
                              .cached = wire->cached,
                              .scores = read_tensor(wire->scores),
                              .top_logprobs = read_tensor(wire->top_logprobs)};
}

static void send_acceptance(ts_stream *stream, Treespec__V1__VerifyResponse envelope, const ts_acceptance *acceptance) {
    Treespec__V1__Acceptance wire = TREESPEC__V1__ACCEPTANCE__INIT;
    wire.sequence_ids = wire_tensor(acceptance->sequence_ids);
    wire.offsets = wire_tensor(acceptance->offsets);
    wire.nodes = wire_tensor(acceptance->nodes);
    wire.tokens = wire_tensor(acceptance->tokens);
    wire.logprobs = wire_tensor(acceptance->logprobs);
    wire.features = wire_tensor(acceptance->features);
    wire.logits = wire_tensor(acceptance->logits);
    wire.device_seconds = acceptance->device_seconds;
    wire.top_logprobs = wire_tensor(acceptance->top_logprobs);
    wire.step_rows = acceptance->step_rows;
    wire.step_seconds = acceptance->step_seconds;
    wire.other_nodes = acceptance->other_nodes;
    wire.other_tokens = acceptance->other_tokens;
    wire.open_sequences = acceptance->open_sequences;
    wire_error *errors = gpr_malloc(acceptance->error_count * sizeof *errors);
    wire.errors = gpr_malloc(acceptance->error_count * sizeof(Treespec__V1__SequenceError *));
    wire.n_errors = acceptance->error_count;
    for (size_t i = 0; i < acceptance->error_count; i++) {
        wire.errors[i] = fill_error(&acceptance->errors[i], &errors[i]);
    }
    envelope.kind_case = TREESPEC__V1__VERIFY_RESPONSE__KIND_ACCEPTANCE;
    envelope.acceptance = &wire;
    ts_stream_send(stream, &envelope.base);
    gpr_free(wire.errors);
    gpr_free(errors);
}

static ts_acceptance read_acceptance(ts_packet *packet, const Treespec__V1__Acceptance *wire) {
    ts_sequence_error *errors = ts_packet_alloc(packet, wire->n_errors * sizeof *errors);
    for (size_t i = 0; i < wire->n_errors; i++) {
        errors[i] = read_error(packet, wire->errors[i]);
    }
    return (ts_acceptance){.sequence_ids = read_tensor(wire->sequence_ids),
                           .offsets = read_tensor(wire->offsets),
                           .nodes = read_tensor(wire->nodes),
                           .tokens = read_tensor(wire->tokens),
                           .logprobs = read_tensor(wire->logprobs),
                           .features = read_tensor(wire->features),
                           .logits = read_tensor(wire->logits),
                           .errors = errors,
                           .error_count = wire->n_errors,
                           .device_seconds = wire->device_seconds,
                           .top_logprobs = read_tensor(wire->top_logprobs),
                           .step_rows = wire->step_rows,
                           .step_seconds = wire->step_seconds,
                           .other_nodes = wire->other_nodes,
                           .other_tokens = wire->other_tokens,
                           .open_sequences = wire->open_sequences};
}

static void send_released(ts_stream *stream, Treespec__V1__VerifyResponse envelope, const ts_released *released) {
    Treespec__V1__Released wire = TREESPEC__V1__RELEASED__INIT;
    wire.open_sequences = released->open_sequences;
    wire.free_cache_tokens = released->free_cache_tokens;
    wire.total_cache_tokens = released->total_cache_tokens;
    wire.cached_tokens = released->cached_tokens;
    wire.draining = released->draining;
    envelope.kind_case = TREESPEC__V1__VERIFY_RESPONSE__KIND_RELEASED;
    envelope.released = &wire;
    ts_stream_send(stream, &envelope.base);
}

static ts_released read_released(const Treespec__V1__Released *wire) {
    return (ts_released){wire->open_sequences, wire->free_cache_tokens, wire->total_cache_tokens, wire->cached_tokens,
                         wire->draining};
}

static void send_working(ts_stream *stream, Treespec__V1__VerifyResponse envelope) {
    Treespec__V1__Working wire = TREESPEC__V1__WORKING__INIT;
    envelope.kind_case = TREESPEC__V1__VERIFY_RESPONSE__KIND_WORKING;
    envelope.working = &wire;
    ts_stream_send(stream, &envelope.base);
}

void ts_verify_response_send(ts_stream *stream, const ts_verify_response *response) {
    Treespec__V1__VerifyResponse envelope = TREESPEC__V1__VERIFY_RESPONSE__INIT;
    switch (response->kind) {
    case TS_VERIFY_HELLO:
        send_welcome(stream, envelope, &response->welcome);
        break;
    case TS_VERIFY_PREFILL:
        send_chunk(stream, envelope, &response->chunk);
        break;
    case TS_VERIFY_TREES:
        send_acceptance(stream, envelope, &response->acceptance);
        break;
    case TS_VERIFY_RELEASE:
        send_released(stream, envelope, &response->released);
        break;
    case TS_VERIFY_WORKING:
        send_working(stream, envelope);
        break;
    }
}

ts_status ts_verify_response_read(ts_packet *packet, ts_verify_response *out) {
    void *message;
    TS_TRY(ts_packet_unpack(packet, &treespec__v1__verify_response__descriptor, &message));
    const Treespec__V1__VerifyResponse *wire = message;
    switch (wire->kind_case) {
    case TREESPEC__V1__VERIFY_RESPONSE__KIND_WELCOME:
        out->kind = TS_VERIFY_HELLO;
        return read_welcome(packet, wire->welcome, &out->welcome);
    case TREESPEC__V1__VERIFY_RESPONSE__KIND_PREFILL:
        *out = (ts_verify_response){TS_VERIFY_PREFILL, .chunk = read_chunk(packet, wire->prefill)};
        return TS_OK;
    case TREESPEC__V1__VERIFY_RESPONSE__KIND_ACCEPTANCE:
        *out = (ts_verify_response){TS_VERIFY_TREES, .acceptance = read_acceptance(packet, wire->acceptance)};
        return TS_OK;
    case TREESPEC__V1__VERIFY_RESPONSE__KIND_RELEASED:
        *out = (ts_verify_response){TS_VERIFY_RELEASE, .released = read_released(wire->released)};
        return TS_OK;
    case TREESPEC__V1__VERIFY_RESPONSE__KIND_WORKING:
        *out = (ts_verify_response){.kind = TS_VERIFY_WORKING};
        return TS_OK;
    default:
        return TS_FAIL(TS_INVALID, "the VerifyResponse is empty or of an unknown kind");
    }
}
