/* The input is a VerifyRequest as it comes off the wire. Its trees must be accepted exactly if they are sound, and
 * whatever else passes the verifier's checks must be in range. */
#include "common/rpc/internal.h"
#include "common/rpc/messages/request_check.h"
#include "common/rpc/messages/verify_codec.h"
#include "common/text/utf8.h"
#include "tests/fuzz/fuzz.h"
#include "tests/property/sound_trees.h"

#include <stdlib.h>
#include <string.h>

enum {
    VOCABULARY = 2000,
    CONTEXT = 256,
};

/* Inputs of odd length arrive in two slices, as long messages do. */
static ts_packet *receive(const uint8_t *data, size_t size) {
    size_t cut = size % 2 == 1 ? size / 2 : size;
    grpc_slice slices[] = {grpc_slice_from_copied_buffer((const char *)data, cut),
                           grpc_slice_from_copied_buffer((const char *)data + cut, size - cut)};
    grpc_byte_buffer *buffer = grpc_raw_byte_buffer_create(slices, cut < size ? 2 : 1);
    grpc_slice_unref(slices[0]);
    grpc_slice_unref(slices[1]);
    return ts_packet_create(buffer);
}

static void check_readable(const void *data, size_t bytes) {
    REQUIRE((uintptr_t)data % _Alignof(max_align_t) == 0);
    free(fuzz_copy(data, bytes));
}

static void check_string(const char *string) {
    REQUIRE(ts_utf8_valid_bytes(string, strlen(string)) == strlen(string));
}

static bool check_trees(const ts_tree_batch *batch) {
    const ts_packed tensors[] = {batch->sequence_ids, batch->rounds, batch->offsets, batch->tokens, batch->parents};
    for (size_t i = 0; i < sizeof tensors / sizeof *tensors; i++) {
        check_readable(tensors[i].data, tensors[i].bytes);
    }
    bool any_sound = false;
    for (size_t index = 0; index < ts_tree_batch_count(batch); index++) {
        const char *fault = tree_check_fault(batch, index, VOCABULARY);
        if (fault != NULL) {
            fuzz_fail(__FILE__, __LINE__, fault);
        }
        any_sound = any_sound || tree_is_sound(batch, index, VOCABULARY);
    }
    return any_sound;
}

static bool check_prefill(const ts_prefill *prefill) {
    check_readable(prefill->tokens.data, prefill->tokens.bytes);
    const int32_t *tokens = prefill->tokens.data;
    size_t count = prefill->tokens.bytes / sizeof *tokens;
    const ts_sampling *sampling = &prefill->sampling;
    if (ts_prompt_check(tokens, count, VOCABULARY, CONTEXT) != TS_OK ||
        ts_sampling_check(sampling, VOCABULARY) != TS_OK) {
        return false;
    }
    REQUIRE(count >= 1 && count <= CONTEXT);
    for (size_t i = 0; i < count; i++) {
        REQUIRE(tokens[i] >= 0 && tokens[i] < VOCABULARY);
    }
    REQUIRE(sampling->temperature >= 0 && sampling->top_p >= 0 && sampling->top_p <= 1 && sampling->min_p >= 0);
    REQUIRE(sampling->top_logprobs <= TS_MAX_TOP_LOGPROBS && sampling->bias_count <= TS_MAX_LOGIT_BIASES);
    for (const ts_logit_bias *bias = sampling->biases; bias != NULL && bias < sampling->biases + sampling->bias_count;
         bias++) {
        REQUIRE(bias->token >= 0 && bias->token < VOCABULARY && bias->bias >= -100 && bias->bias <= 100);
    }
    return true;
}

static bool check_request(const ts_verify_request *request) {
    switch (request->kind) {
    case TS_VERIFY_WORKING:
        REQUIRE(false);
        break;
    case TS_VERIFY_HELLO:
        check_string(request->hello.model.fingerprint);
        check_string(request->hello.projection_fingerprint);
        check_readable(request->hello.taps, request->hello.tap_count * sizeof(uint32_t));
        return true;
    case TS_VERIFY_PREFILL:
        return check_prefill(&request->prefill);
    case TS_VERIFY_TREES:
        return check_trees(&request->trees);
    case TS_VERIFY_RELEASE:
        check_readable(request->release.sequence_ids, request->release.count * sizeof(uint64_t));
        return true;
    }
    fuzz_fail(__FILE__, __LINE__, "the request is of no known kind");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    ts_packet *packet = receive(data, size);
    ts_verify_request request;
    ts_status status = ts_verify_request_read(packet, &request);
    REQUIRE(status == TS_OK || status == TS_INVALID);
    fuzz_accepted += status == TS_OK && check_request(&request);
    ts_packet_destroy(packet);
    return 0;
}
