#include "verifier_svc/peer.h"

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

ts_status ts_peer_open(ts_peer *peer, uint64_t id, int tokens, ts_sequence **out) {
    ts_verifier *verifier = peer->verifier;
    if (ts_peer_find(peer, id) != NULL) {
        return TS_FAIL(TS_MISMATCH, "sequence %" PRIu64 " is already open", id);
    }
    if (verifier->open_sequences == verifier->welcome.max_sequences) {
        return TS_FAIL(TS_EXHAUSTED, "the verifier has reached its limit of %u open sequences",
                       verifier->open_sequences);
    }
    TS_TRY(ts_buffer_reserve(&peer->sequences, sizeof(ts_sequence *)));
    ts_sequence *sequence = calloc(1, sizeof *sequence);
    if (sequence == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of memory for a sequence");
    }
    ts_status status = ts_page_pool_reserve(ts_engine_pages(verifier->engine), &sequence->cache, tokens);
    if (status != TS_OK) {
        free(sequence);
        return status;
    }
    sequence->id = id;
    ts_sequence **sequences = peer->sequences.data;
    size_t place = place_of(peer, id);
    memmove(&sequences[place + 1], &sequences[place], (sequence_count(peer) - place) * sizeof(ts_sequence *));
    sequences[place] = sequence;
    peer->sequences.bytes += sizeof(ts_sequence *);
    verifier->open_sequences++;
    *out = sequence;
    return TS_OK;
}

static void close_at(ts_peer *peer, size_t place) {
    ts_sequence **sequences = peer->sequences.data;
    ts_page_pool_release(ts_engine_pages(peer->verifier->engine), &sequences[place]->cache);
    free(sequences[place]);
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
}

ts_step_item ts_sequence_item(ts_sequence *sequence, const int32_t *tokens, const int32_t *parents, int rows) {
    return (ts_step_item){.sequence = &sequence->cache,
                          .tokens = tokens,
                          .parents = parents,
                          .rows = rows,
                          .temperature = sequence->temperature,
                          .seed = sequence->seed};
}

ts_status ts_peer_step(const ts_peer *peer, bool with_features, const ts_step_item *items, int count,
                       ts_step_result *results) {
    static const ts_taps NO_TAPS = {0};
    return ts_team_step(peer->verifier->team, with_features ? &peer->taps : &NO_TAPS, items, count, results);
}

size_t ts_peer_logit_bytes(const ts_peer *peer) {
    return peer->verifier->welcome.model.vocabulary * sizeof(float);
}

ts_status ts_choice_check(ts_choice choice) {
    return choice.token >= 0 ? TS_OK : TS_FAIL(TS_INTERNAL, "the target's logits hold NaN or have no finite maximum");
}
