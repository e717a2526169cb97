#include "verifier_svc/server/sequences.h"

#include "kernels/base/arithmetic.h"
#include "kernels/base/clock.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static size_t sequence_count(const ts_peer *peer) {
    return peer->sequences.bytes / sizeof(ts_sequence *);
}

/* Where the id is, or where it would go. */
static size_t place_of(const ts_peer *peer, uint64_t id) {
    ts_sequence *const *sequences = peer->sequences.data;
    size_t low = 0;
    size_t high = sequence_count(peer);
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (sequences[middle]->id < id) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

ts_sequence *ts_peer_find(const ts_peer *peer, uint64_t id) {
    ts_sequence *const *sequences = peer->sequences.data;
    size_t place = place_of(peer, id);
    return place < sequence_count(peer) && sequences[place]->id == id ? sequences[place] : NULL;
}

static void destroy_sequence(const ts_verifier *verifier, ts_sequence *sequence) {
    ts_page_pool_release(ts_engine_pages(verifier->engine), &sequence->cache);
    ts_buffer_free(&sequence->tokens);
    ts_masker_destroy(sequence->masker);
    free(sequence);
}

static int reserved_tokens(const ts_prefill *request) {
    return ts_round_up(ts_max((int)request->reserve_tokens, (int)(request->tokens.bytes / sizeof(int32_t))),
                       TS_PAGE_TOKENS);
}

/* Headroom is checked before pages are taken, so that a refusal evicts no prefix. */
static ts_status take_cache(const ts_verifier *verifier, const ts_prefill *request, int cacheable,
                            int64_t awaited_tokens, ts_sequence *sequence) {
    ts_page_pool *pool = ts_engine_pages(verifier->engine);
    TS_TRY(ts_buffer_append(&sequence->tokens, request->tokens.data, request->tokens.bytes));
    /* Each row of a scored prompt names the token after it, so the last needs one too, though its score is not sent. */
    TS_TRY(ts_buffer_append(&sequence->tokens, &(int32_t){0}, sizeof(int32_t)));
    sequence->tokens.bytes -= sizeof(int32_t);
    ts_page_pool_attach(pool, &sequence->cache, sequence->tokens.data, cacheable);
    int tokens = reserved_tokens(request);
    int left = ts_page_pool_free_tokens(pool) - (tokens - sequence->cache.length);
    if (left >= 0 && left < awaited_tokens) {
        return TS_FAIL(TS_EXHAUSTED, "another stream has waited longer for the cache");
    }
    if (verifier->open_sequences > 0 && left >= 0 && (uint32_t)left < request->headroom_tokens) {
        return TS_FAIL(TS_EXHAUSTED, "the cache would have %d tokens left, and headroom_tokens is %u", left,
                       request->headroom_tokens);
    }
    return ts_page_pool_reserve(pool, &sequence->cache, tokens);
}

static ts_sequence *create_sequence(const ts_peer *peer, const ts_prefill *request) {
    ts_sequence *sequence = malloc(sizeof *sequence + request->sampling.bias_count * sizeof *sequence->biases);
    if (sequence == NULL) {
        return NULL;
    }
    *sequence =
        (ts_sequence){.id = request->sequence_id,
                      .cache.salt = request->cache_salt,
                      .sampling = request->sampling,
                      .prompt_length = (int)(request->tokens.bytes / sizeof(int32_t) - request->generated_tokens),
                      .feature_bytes = request->skip_features ? 0 : peer->feature_bytes};
    sequence->sampling.biases = sequence->biases;
    for (size_t i = 0; i < request->sampling.bias_count; i++) {
        sequence->biases[i] = request->sampling.biases[i];
    }
    return sequence;
}

/* It leaves the room that other streams await. */
static ts_status open_sequence(ts_peer *peer, const ts_prefill *request, int cacheable, ts_room awaited,
                               ts_sequence **out) {
    ts_verifier *verifier = peer->verifier;
    if (verifier->open_sequences + awaited.sequences >= verifier->welcome.max_sequences) {
        return TS_FAIL(TS_EXHAUSTED, "the verifier has reached its limit of %u open sequences",
                       verifier->welcome.max_sequences);
    }
    TS_TRY(ts_buffer_reserve(&peer->sequences, sizeof(ts_sequence *)));
    ts_sequence *sequence = create_sequence(peer, request);
    if (sequence == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of memory for a sequence");
    }
    ts_status status = take_cache(verifier, request, cacheable, awaited.tokens, sequence);
    status = status == TS_OK ? ts_masker_create(&verifier->masking, request, &sequence->masker) : status;
    if (status != TS_OK) {
        destroy_sequence(verifier, sequence);
        return status;
    }
    ts_sequence **sequences = peer->sequences.data;
    size_t place = place_of(peer, sequence->id);
    memmove(&sequences[place + 1], &sequences[place], (sequence_count(peer) - place) * sizeof(ts_sequence *));
    sequences[place] = sequence;
    peer->sequences.bytes += sizeof(ts_sequence *);
    verifier->open_sequences++;
    *out = sequence;
    return TS_OK;
}

ts_status ts_peer_open(ts_peer *peer, const ts_prefill *request, int cacheable, ts_sequence **out) {
    if (ts_peer_find(peer, request->sequence_id) != NULL) {
        return TS_FAIL(TS_MISMATCH, "sequence %" PRIu64 " is already open", request->sequence_id);
    }
    if (peer->verifier->draining) {
        return TS_FAIL(TS_UNAVAILABLE, "the verifier is shutting down");
    }
    ts_waiting_line *line = &peer->verifier->line;
    double now = ts_clock_seconds();
    ts_status status = open_sequence(peer, request, cacheable, ts_waiting_line_ahead(line, &peer->place, now), out);
    if (status == TS_OK) {
        ts_waiting_line_leave(line, &peer->place);
    } else {
        ts_waiting_line_refused(line, &peer->place, (int64_t)reserved_tokens(request) + request->headroom_tokens, now);
    }
    return status;
}

static void close_at(ts_peer *peer, size_t place) {
    ts_sequence **sequences = peer->sequences.data;
    destroy_sequence(peer->verifier, sequences[place]);
    peer->sequences.bytes -= sizeof(ts_sequence *);
    memmove(&sequences[place], &sequences[place + 1], (sequence_count(peer) - place) * sizeof(ts_sequence *));
    peer->verifier->open_sequences--;
}

void ts_peer_close(ts_peer *peer, uint64_t id) {
    if (ts_peer_find(peer, id) != NULL) {
        close_at(peer, place_of(peer, id));
    }
}

void ts_peer_close_all(ts_peer *peer) {
    for (size_t left = sequence_count(peer); left > 0; left--) {
        close_at(peer, left - 1);
    }
    ts_buffer_free(&peer->sequences);
    ts_waiting_line_leave(&peer->verifier->line, &peer->place);
}

ts_step_item ts_sequence_item(ts_sequence *sequence, const int32_t *tokens, const int32_t *parents, int rows) {
    int length = (int)(sequence->tokens.bytes / sizeof(int32_t));
    bool chooses = parents != NULL || sequence->cache.length + rows == length;
    return (ts_step_item){.sequence = &sequence->cache,
                          .tokens = tokens,
                          .parents = parents,
                          .rows = rows,
                          .sampling = sequence->sampling,
                          .prompt_length = sequence->prompt_length,
                          .is_masked =
                              chooses && ts_masker_applies(sequence->masker, length - sequence->prompt_length)};
}

/* Only prompts save recurrent states, so in such a model nobody could resume on the pages of an output. */
void ts_peer_publish(const ts_peer *peer, ts_sequence *sequence) {
    ts_page_pool *pool = ts_engine_pages(peer->verifier->engine);
    if (peer->verifier->caches_prefixes && (sequence->prefill != NULL || ts_page_pool_states(pool) == 0)) {
        ts_page_pool_publish(pool, &sequence->cache, sequence->tokens.data);
    }
}

size_t ts_sequence_alternative_bytes(const ts_sequence *sequence) {
    return sequence->sampling.top_logprobs * sizeof(ts_choice);
}

size_t ts_peer_logit_bytes(const ts_peer *peer) {
    return peer->verifier->welcome.model.vocabulary * sizeof(float);
}
