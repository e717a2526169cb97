#include "verifier_svc/server/tree_check.h"

#include "common/rpc/messages/request_check.h"
#include "kernels/batch.h"

#include <stdlib.h>

size_t ts_tree_batch_count(const ts_tree_batch *batch) {
    return batch->sequence_ids.bytes / sizeof(uint64_t);
}

static ts_status check_entries(const ts_tree_batch *batch, size_t index) {
    size_t count = ts_tree_batch_count(batch);
    if (batch->sequence_ids.bytes % sizeof(uint64_t) != 0) {
        return TS_FAIL(TS_INVALID, "sequence_ids has %zu bytes, which is not a whole number of uint64",
                       batch->sequence_ids.bytes);
    }
    /* With too many entries an id has been left out, and there is no telling which. */
    size_t rounds_bytes = count * sizeof(uint32_t);
    if (batch->rounds.bytes > rounds_bytes || batch->rounds.bytes < (index + 1) * sizeof(uint32_t)) {
        return TS_FAIL(TS_INVALID, "rounds has %zu bytes, but %zu trees need %zu", batch->rounds.bytes, count,
                       rounds_bytes);
    }
    size_t offsets_bytes = (count + 1) * sizeof(int32_t);
    if (batch->offsets.bytes > offsets_bytes || batch->offsets.bytes < (index + 2) * sizeof(int32_t)) {
        return TS_FAIL(TS_INVALID, "offsets has %zu bytes, but %zu trees need %zu", batch->offsets.bytes, count,
                       offsets_bytes);
    }
    return TS_OK;
}

static ts_status check_reach(const char *name, ts_packed tensor, int32_t end, bool is_last) {
    size_t bytes = (size_t)end * sizeof(int32_t);
    if (tensor.bytes < bytes || (is_last && tensor.bytes > bytes)) {
        return TS_FAIL(TS_INVALID, "%s has %zu bytes, but the tree ends at byte %zu", name, tensor.bytes, bytes);
    }
    return TS_OK;
}

static ts_status locate(const ts_tree_batch *batch, size_t index, ts_checked_tree *out) {
    TS_TRY(check_entries(batch, index));
    const int32_t *offsets = batch->offsets.data;
    int32_t first = offsets[index];
    int32_t end = offsets[index + 1];
    if (first < 0 || end <= first) {
        return TS_FAIL(TS_INVALID, "offsets %d and %d leave the tree no root", first, end);
    }
    if (end - first > TS_MAX_TREE_NODES) {
        return TS_FAIL(TS_INVALID, "the tree has %d nodes; the limit is %d", end - first, TS_MAX_TREE_NODES);
    }
    bool is_last = index + 1 == ts_tree_batch_count(batch);
    TS_TRY(check_reach("tokens", batch->tokens, end, is_last));
    TS_TRY(check_reach("parents", batch->parents, end, is_last));
    *out = (ts_checked_tree){.round = ((const uint32_t *)batch->rounds.data)[index],
                             .nodes = end - first,
                             .tokens = (const int32_t *)batch->tokens.data + first,
                             .parents = (const int32_t *)batch->parents.data + first};
    return TS_OK;
}

/* Parents that come first rule out cycles too. */
static ts_status check_parents(ts_checked_tree *tree) {
    if (tree->parents[0] != -1) {
        return TS_FAIL(TS_INVALID, "the root's parent is %d, not -1", tree->parents[0]);
    }
    int path[TS_MAX_TREE_NODES];
    path[0] = 1;
    tree->longest_path = 1;
    for (int node = 1; node < tree->nodes; node++) {
        int32_t parent = tree->parents[node];
        if (parent < 0 || parent >= node) {
            return TS_FAIL(TS_INVALID, "the parent of node %d is %d, which is not an earlier node", node, parent);
        }
        path[node] = path[parent] + 1;
        tree->longest_path = path[node] > tree->longest_path ? path[node] : tree->longest_path;
    }
    return TS_OK;
}

static int compare_edges(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static ts_status check_siblings(const ts_checked_tree *tree) {
    uint64_t edges[TS_MAX_TREE_NODES]; /* the parent, then the token */
    size_t count = 0;
    for (int node = 1; node < tree->nodes; node++) {
        edges[count++] = (uint64_t)tree->parents[node] << 32 | (uint32_t)tree->tokens[node];
    }
    qsort(edges, count, sizeof *edges, compare_edges);
    for (size_t i = 1; i < count; i++) {
        if (edges[i] == edges[i - 1]) {
            return TS_FAIL(TS_INVALID, "two children of node %d hold token %u; siblings must differ",
                           (int)(edges[i] >> 32), (uint32_t)edges[i]);
        }
    }
    return TS_OK;
}

ts_status ts_tree_batch_check(const ts_tree_batch *batch, size_t index, int vocabulary, ts_checked_tree *out) {
    TS_TRY(locate(batch, index, out));
    TS_TRY(ts_tokens_check("the tree", out->tokens, (size_t)out->nodes, vocabulary));
    TS_TRY(check_parents(out));
    return check_siblings(out);
}
