#include "drafter_svc/drafters/scripted/script.h"

#include "kernels/base/arithmetic.h"
#include "kernels/math/noise.h"

#include <inttypes.h>

enum {
    RANKS = 32,
    NO_TOKEN = -1,
};

/* They keep the two draws apart from each other, and from the sampling noise of the same seed and position. */
static const uint64_t RANK_SALT = 0x72616e6b00000000;
static const uint64_t TOKEN_SALT = 0x746f6b6e00000000;

static double rank_probability(int rank) {
    return rank == 0 ? 0.74 : 0.2 / (rank * (rank + 1));
}

/* RANKS if the token is no candidate. */
static int draw_rank(uint64_t seed, int position) {
    double left = (double)(ts_mix64(ts_noise_key(seed, position) ^ RANK_SALT) >> 11) * 0x1p-53;
    int rank = 0;
    while (rank < RANKS && left >= rank_probability(rank)) {
        left -= rank_probability(rank++);
    }
    return rank;
}

static void shape_tree(ts_script *script) {
    int children[TS_MAX_TREE_NODES] = {0};
    script->parents[0] = -1;
    for (script->nodes = 1; script->nodes < ts_min(TS_MAX_TREE_NODES, script->vocabulary); script->nodes++) {
        int best = -1;
        double best_score = -INFINITY;
        for (int parent = 0; parent < script->nodes; parent++) {
            double score = script->scores[parent] + log(rank_probability(children[parent]));
            if (script->node_depths[parent] < script->depths && children[parent] < RANKS && score > best_score) {
                best = parent;
                best_score = score;
            }
        }
        if (best < 0) {
            return;
        }
        script->parents[script->nodes] = best;
        script->node_depths[script->nodes] = script->node_depths[best] + 1;
        script->ranks[script->nodes] = children[best]++;
        script->scores[script->nodes] = best_score;
    }
}

void ts_script_init(ts_script *script, json_t *requests, int depths, int vocabulary) {
    *script = (ts_script){.requests = json_incref(requests), .vocabulary = vocabulary, .depths = depths};
    shape_tree(script);
}

/* The recorded tokens from the root on: [depths + 1], with NO_TOKEN where the recording has none. */
static void look_up(const ts_script *script, const ts_draft_query *query, int32_t *truth) {
    const json_t *request = json_array_get(script->requests, query->sampling.seed);
    const json_t *recorded = json_object_get(request, "token_ids");
    int first = ts_draft_seq_length(query->seq) - 1 - (int)json_number_value(json_object_get(request, "prompt_tokens"));
    for (int depth = 0; depth <= script->depths; depth++) {
        const json_t *token = first >= 0 ? json_array_get(recorded, first + depth) : NULL;
        truth[depth] = token != NULL ? (int32_t)json_number_value(token) : NO_TOKEN;
    }
}

ts_status ts_script_tree(const ts_script *script, const ts_draft_query *query, bool right, int32_t *tokens,
                         ts_draft_tree *out) {
    int position = ts_draft_seq_length(query->seq) - 1;
    int32_t root = ((const int32_t *)query->seq->text->data)[position];
    int32_t truth[TS_MAX_TREE_NODES] = {0};
    look_up(script, query, truth);
    if (truth[0] != root) {
        return TS_FAIL(TS_MISMATCH, "the recording of seed %" PRIu64 " lacks this request's token at position %d",
                       query->sampling.seed, position);
    }
    *out = (ts_draft_tree){.nodes = ts_min(query->budget + 1, script->nodes),
                           .tokens = tokens,
                           .parents = script->parents,
                           .scores = script->scores};
    /* Node n holds the n-th token after a random one. That one itself is spare, for a node that would be right by
     * chance. */
    int32_t spare = (int32_t)(ts_mix64(ts_noise_key(query->sampling.seed, position) ^ TOKEN_SALT) % script->vocabulary);
    int path_end = 0; /* the deepest node so far that the target will accept */
    tokens[0] = root;
    for (int node = 1; node < out->nodes; node++) {
        int depth = script->node_depths[node];
        int32_t filler = (spare + node) % script->vocabulary;
        if (right && script->parents[node] == path_end && truth[depth] != NO_TOKEN &&
            script->ranks[node] == draw_rank(query->sampling.seed, position + depth)) {
            tokens[node] = truth[depth];
            path_end = node;
        } else {
            tokens[node] = filler != truth[depth] ? filler : spare;
        }
    }
    return TS_OK;
}
