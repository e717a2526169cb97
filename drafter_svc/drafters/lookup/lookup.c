/* An n-gram index of hash chains. Each position is chained to the last one that ends in the same 1, 2, 4 and 16 tokens.
 * A draft walks a few steps down each chain, so it sees the latest of the long repeats however many short ones came
 * after them. */
#include "drafter_svc/drafters/lookup/lookup.h"

#include "common/base/buffer.h"
#include "kernels/base/arithmetic.h"

#include <math.h>
#include <stdlib.h>

enum {
    ORDERS = 4,
    STEPS_A_CHAIN = 12,
    MAX_SOURCES = ORDERS * STEPS_A_CHAIN,
    LONGEST_MATCH = 64, /* a longer one says no more */
};

_Static_assert(MAX_SOURCES < 64, "a set of sources is one word");

static const int ORDER_TOKENS[ORDERS] = {1, 2, 4, 16};
static const double LEAST_CHANCE = 1.0 / 256; /* of a node that is worth a row */
#define HASH_FACTOR UINT64_C(0x9e3779b97f4a7c15)

/* A position is named by the number of tokens up to it, so 0 ends a chain. */
typedef struct links {
    int32_t by_order[ORDERS];
} links;

struct ts_lookup {
    ts_buffer earlier; /* links, one a token: the position before it in the same bucket */
    uint32_t bucket_mask;
    links latest[]; /* by bucket */
};

ts_status ts_lookup_create(int expected_tokens, ts_lookup **out) {
    size_t buckets = (size_t)ts_next_power_of_two(expected_tokens);
    *out = calloc(1, sizeof **out + buckets * sizeof(links));
    if (*out == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of memory for an index of %d tokens", expected_tokens);
    }
    (*out)->bucket_mask = (uint32_t)buckets - 1;
    return TS_OK;
}

void ts_lookup_destroy(ts_lookup *lookup) {
    if (lookup != NULL) {
        ts_buffer_free(&lookup->earlier);
    }
    free(lookup);
}

int ts_lookup_indexed(const ts_lookup *lookup) {
    return (int)(lookup->earlier.bytes / sizeof(links));
}

/* Gives the buckets of the tokens that end at `end`, for as many orders as fit before it, and returns how many. */
static int find_buckets(const ts_lookup *lookup, const int32_t *tokens, int end, uint32_t buckets[ORDERS]) {
    uint64_t hash = 0;
    int order = 0;
    for (int length = 0; order < ORDERS && ORDER_TOKENS[order] <= end; order++) {
        for (; length < ORDER_TOKENS[order]; length++) {
            hash = (hash + (uint32_t)tokens[end - 1 - length] + 1) * HASH_FACTOR;
        }
        buckets[order] = (uint32_t)(hash >> 32) & lookup->bucket_mask;
    }
    return order;
}

ts_status ts_lookup_extend(ts_lookup *lookup, const int32_t *tokens, int count) {
    for (int end = ts_lookup_indexed(lookup) + 1; end <= count; end++) {
        uint32_t buckets[ORDERS];
        int orders = find_buckets(lookup, tokens, end, buckets);
        links earlier = {0};
        for (int order = 0; order < orders; order++) {
            earlier.by_order[order] = lookup->latest[buckets[order]].by_order[order];
        }
        TS_TRY(ts_buffer_append(&lookup->earlier, &earlier, sizeof earlier));
        for (int order = 0; order < orders; order++) {
            lookup->latest[buckets[order]].by_order[order] = end;
        }
    }
    return TS_OK;
}

/* An earlier place where the text ended as it does now. */
typedef struct source {
    int end;
    int match; /* tokens */
} source;

/* A node that waits to join the tree. */
typedef struct offer {
    double chance;
    uint64_t sources; /* those that lead to it */
    int32_t token, parent;
    int depth;
} offer;

typedef struct builder {
    const int32_t *tokens;
    int count;
    int source_count;
    source sources[MAX_SOURCES];
    int offer_count;
    offer offers[MAX_SOURCES]; /* no two share a source */
} builder;

static void add_source(builder *state, int end) {
    for (int i = 0; i < state->source_count; i++) {
        if (state->sources[i].end == end) {
            return;
        }
    }
    int match = 0;
    while (match < ts_min(end, LONGEST_MATCH) &&
           state->tokens[end - 1 - match] == state->tokens[state->count - 1 - match]) {
        match++;
    }
    if (match > 0) { /* otherwise it only shares a bucket */
        state->sources[state->source_count++] = (source){end, match};
    }
}

static void find_sources(const ts_lookup *lookup, builder *state) {
    const links *earlier = lookup->earlier.data;
    uint32_t buckets[ORDERS];
    for (int order = find_buckets(lookup, state->tokens, state->count, buckets); order-- > 0;) {
        int end = lookup->latest[buckets[order]].by_order[order];
        for (int step = 0; step < STEPS_A_CHAIN && end > 0; step++, end = earlier[end - 1].by_order[order]) {
            if (end < state->count) {
                add_source(state, end);
            }
        }
    }
}

/* A source that runs into the end of the text goes on into what it has drafted itself, so a short loop keeps going. */
static int32_t token_after(const builder *state, source from, int depth) {
    return state->tokens[from.end + depth % (state->count - from.end)];
}

/* A source's say in which token comes next. */
static double weight_of(int match) {
    return (double)match * match * match;
}

/* That a lone source is right about the next token. */
static double odds_of(int match) {
    return match * (match + 3) / 16.0;
}

static void offer_children(builder *state, const offer *parent, int32_t parent_node) {
    offer *children = state->offers + state->offer_count;
    int child_count = 0;
    double total = 0;
    int longest = 0;
    for (uint64_t left = parent->sources; left != 0; left &= left - 1) {
        int index = __builtin_ctzll(left);
        int32_t token = token_after(state, state->sources[index], parent->depth);
        int child = 0;
        while (child < child_count && children[child].token != token) {
            child++;
        }
        if (child == child_count) {
            children[child_count++] = (offer){.token = token, .parent = parent_node, .depth = parent->depth + 1};
        }
        int match = ts_min(state->sources[index].match + parent->depth, LONGEST_MATCH);
        children[child].chance += weight_of(match);
        children[child].sources |= UINT64_C(1) << index;
        total += weight_of(match);
        longest = ts_max(longest, match);
    }
    /* A token that no source has gets the weight that leaves the longest match, were it alone, with its odds. */
    total += weight_of(longest) / odds_of(longest);
    for (int child = 0; child < child_count; child++) {
        children[child].chance *= parent->chance / total;
    }
    state->offer_count += child_count;
}

static offer take_best(builder *state) {
    int best = 0;
    for (int i = 1; i < state->offer_count; i++) {
        best = state->offers[i].chance > state->offers[best].chance ? i : best;
    }
    offer taken = state->offers[best];
    state->offers[best] = state->offers[--state->offer_count];
    return taken;
}

int ts_lookup_draft(const ts_lookup *lookup, const int32_t *tokens, int count, const ts_lookup_tree *out) {
    builder state = {.tokens = tokens, .count = count, .offer_count = 1};
    find_sources(lookup, &state);
    state.offers[0] = (offer){
        .chance = 1, .sources = (UINT64_C(1) << state.source_count) - 1, .token = tokens[count - 1], .parent = -1};
    int nodes = 0;
    for (; nodes < out->most_nodes && state.offer_count > 0; nodes++) {
        offer best = take_best(&state);
        if (best.chance < LEAST_CHANCE) {
            break;
        }
        out->tokens[nodes] = best.token;
        out->parents[nodes] = best.parent;
        out->scores[nodes] = log(best.chance);
        if (best.sources != 0 && best.depth < out->most_depth) {
            offer_children(&state, &best, nodes);
        }
    }
    return nodes;
}
