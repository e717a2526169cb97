/* One level of a beam search for the best tree, in phases that both devices run. A GPU gives a tree to a block, whose
 * threads each take every `step`th index from `first` on, with a barrier after each phase. A CPU takes them all. */
#ifndef TS_KERNELS_MATH_GROWTH_H
#define TS_KERNELS_MATH_GROWTH_H

#include "kernels/math/visibility.h"

#include <math.h>

enum {
    TS_MAX_GROWTH_ENTRIES = TS_MAX_TREE_NODES + TS_MAX_FRONTIER * TS_MAX_FRONTIER
};

/* The entries are the tree's `room` nodes so far, and then the candidates. One that is absent scores -inf. */
typedef struct ts_growth {
    float scores[TS_MAX_GROWTH_ENTRIES];
    int32_t tokens[TS_MAX_GROWTH_ENTRIES];
    int16_t parents[TS_MAX_GROWTH_ENTRIES]; /* entries */
    int16_t ranks[TS_MAX_GROWTH_ENTRIES];
    int16_t last_frontier[TS_MAX_FRONTIER], next_frontier[TS_MAX_FRONTIER]; /* entries, or -1 */
    int most_nodes;
    ts_span span; /* of the rows that gave the candidates */
} ts_growth;

typedef struct ts_growth_share {
    int tree, first, step;
} ts_growth_share;

TS_INLINE int ts_growth_candidate_rows(const ts_grow_trees_params *params) {
    return params->from == TS_GROW_FROM_FRONTIER ? params->width : (int)(params->from == TS_GROW_FROM_CHAIN);
}

TS_INLINE int ts_growth_entries(const ts_grow_trees_params *params) {
    return params->trees.room + ts_growth_candidate_rows(params) * params->k;
}

TS_INLINE void ts_growth_read_tree(ts_growth *self, const ts_grow_trees_params *params, ts_growth_share share) {
    const ts_growing_trees *trees = &params->trees;
    bool is_new = params->from != TS_GROW_FROM_FRONTIER;
    for (int node = share.first; node < trees->room; node += share.step) {
        int at = share.tree * trees->room + node;
        self->tokens[node] = trees->tokens[at];
        self->parents[node] = (int16_t)(is_new ? -1 : trees->parents[at]);
        self->scores[node] = !is_new ? (float)trees->scores[at] : node == 0 ? 0.0F : -INFINITY;
    }
    for (int row = share.first; row < params->width; row += share.step) {
        int root = row == 0 ? 0 : -1;
        self->last_frontier[row] = (int16_t)(is_new ? root : trees->frontier[share.tree * params->width + row]);
        self->next_frontier[row] = (int16_t)(params->from == TS_GROW_FROM_NOTHING ? root : -1);
    }
    if (share.first == 0) {
        self->most_nodes = trees->most_nodes[share.tree];
        self->span = (is_new ? params->origin.spans : params->frontier.spans)[share.tree];
        params->frontier.ancestry[(size_t)share.tree * TS_MAX_TREE_NODES] = -1;
    }
}

/* No child outscores its parent, so the best entries are connected. */
TS_INLINE void ts_growth_add_candidates(ts_growth *self, const ts_grow_trees_params *params, ts_growth_share share) {
    int count = ts_growth_candidate_rows(params) * params->k;
    for (int index = share.first; index < count; index += share.step) {
        int parent = self->last_frontier[index / params->k];
        float logprob = params->candidate_logprobs[share.tree * count + index];
        int32_t id = params->candidate_tokens[share.tree * count + index];
        bool exists = parent >= 0 && isfinite(logprob);
        int entry = params->trees.room + index;
        self->scores[entry] = exists ? self->scores[parent] + fminf(logprob, 0.0F) : -INFINITY;
        self->tokens[entry] = exists && params->token_of_id != NULL ? params->token_of_id[id] : id;
        self->parents[entry] = (int16_t)parent;
    }
}

/* How many of the entries from `first` to before `end` come before this one. */
TS_INLINE int ts_growth_count_better(const ts_growth *self, int entry, int first, int end) {
    float own = self->scores[entry];
    int count = 0;
    for (int other = first; other < end; other++) {
        count += (int)(self->scores[other] > own || (self->scores[other] == own && other < entry));
    }
    return count;
}

/* The tree's last node is no use in the frontier, as its children would come after it. */
TS_INLINE void ts_growth_rank(ts_growth *self, const ts_grow_trees_params *params, ts_growth_share share) {
    int room = params->trees.room;
    int entries = ts_growth_entries(params);
    for (int entry = share.first; entry < entries; entry += share.step) {
        int among_new = ts_growth_count_better(self, entry, room, entries);
        int rank = ts_growth_count_better(self, entry, 0, room) + among_new;
        self->ranks[entry] = (int16_t)rank;
        if (entry >= room && among_new < params->width && rank + 1 < self->most_nodes &&
            isfinite(self->scores[entry])) {
            self->next_frontier[among_new] = (int16_t)entry;
        }
    }
}

TS_INLINE void ts_growth_write_tree(const ts_growth *self, const ts_grow_trees_params *params, ts_growth_share share) {
    const ts_growing_trees *trees = &params->trees;
    for (int entry = share.first; entry < ts_growth_entries(params); entry += share.step) {
        int rank = self->ranks[entry];
        if (rank < trees->room) {
            int at = share.tree * trees->room + rank;
            trees->tokens[at] = self->tokens[entry];
            trees->parents[at] = self->parents[entry] >= 0 ? self->ranks[self->parents[entry]] : -1;
            trees->scores[at] = rank < self->most_nodes ? self->scores[entry] : -INFINITY;
        }
    }
}

/* The root is node 0 of the span, and each depth then has `width` nodes. */
TS_INLINE ts_span ts_growth_next_span(const ts_growth *self, const ts_grow_trees_params *params, int tree) {
    ts_span span = self->span;
    if (params->from == TS_GROW_FROM_CHAIN) {
        span.prefix += span.rows - 1;
    }
    span.earlier_nodes = params->from == TS_GROW_FROM_FRONTIER ? span.earlier_nodes + params->width
                         : params->from == TS_GROW_FROM_CHAIN  ? 1
                                                               : 1 - params->width;
    span.first_row = span.first_output = tree * params->width;
    span.is_tree = 1;
    span.rows = 0;
    while (span.rows < params->width && self->next_frontier[span.rows] >= 0) {
        span.rows++;
    }
    span.outputs = span.rows;
    return span;
}

TS_INLINE void ts_growth_write_frontier(const ts_growth *self, const ts_grow_trees_params *params,
                                        ts_growth_share share) {
    const ts_frontier *out = &params->frontier;
    ts_span span = ts_growth_next_span(self, params, share.tree);
    bool is_later = params->from == TS_GROW_FROM_FRONTIER;
    int32_t *ancestry = out->ancestry + (size_t)share.tree * TS_MAX_TREE_NODES;
    for (int index = share.first; index < params->width; index += share.step) {
        int row = span.first_row + index;
        int entry = self->next_frontier[index];
        int parent = entry >= params->trees.room ? (entry - params->trees.room) / params->k : 0;
        ts_row place = {-1, 0, 0};
        if (entry >= 0) {
            place.span = share.tree;
            place.position = span.prefix + (span.earlier_nodes + params->width - 1) / params->width;
        }
        if (entry >= 0 && out->mask != NULL) {
            int node = span.earlier_nodes + index;
            ancestry[node] = is_later ? self->span.earlier_nodes + parent : 0;
            ts_mark_ancestors(ancestry, node, out->mask + (size_t)row * TS_MASK_WORDS);
            place.slot = ts_slot(params->origin.pages, &span, span.prefix + node);
        }
        out->rows[row] = place;
        out->tokens[row] = self->tokens[ts_max(entry, 0)];
        out->parent_rows[row] = self->span.first_row + (is_later ? parent : self->span.rows - 1);
        out->trees[row] = share.tree;
        params->trees.frontier[row] = entry >= 0 ? self->ranks[entry] : -1;
    }
    if (share.first == 0) {
        out->spans[share.tree] = span;
    }
}

#endif
