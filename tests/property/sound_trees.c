#include "tests/property/sound_trees.h"

/* A tensor of 4-byte elements reaches as far as this tree needs, and no further than the whole batch does. */
static bool holds(ts_packed tensor, size_t at_least, size_t at_most) {
    return tensor.bytes >= 4 * at_least && (tensor.bytes + 3) / 4 <= at_most;
}

static bool nodes_are_sound(const int32_t *tokens, const int32_t *parents, int nodes, int vocabulary) {
    for (int node = 0; node < nodes; node++) {
        bool placed = node == 0 ? parents[node] == -1 : parents[node] >= 0 && parents[node] < node;
        if (!placed || tokens[node] < 0 || tokens[node] >= vocabulary) {
            return false;
        }
        for (int other = parents[node] + 1; other < node; other++) {
            if (parents[other] == parents[node] && tokens[other] == tokens[node]) {
                return false;
            }
        }
    }
    return true;
}

bool tree_is_sound(const ts_tree_batch *batch, size_t index, int vocabulary) {
    size_t trees = batch->sequence_ids.bytes / 8;
    if (batch->sequence_ids.bytes != 8 * trees || !holds(batch->rounds, index + 1, trees) ||
        !holds(batch->offsets, index + 2, trees + 1)) {
        return false;
    }
    int64_t first = ((const int32_t *)batch->offsets.data)[index];
    int64_t end = ((const int32_t *)batch->offsets.data)[index + 1];
    size_t at_most = index == trees - 1 ? (size_t)end : SIZE_MAX;
    return first >= 0 && end - first >= 1 && end - first <= TS_MAX_TREE_NODES &&
           holds(batch->tokens, (size_t)end, at_most) && holds(batch->parents, (size_t)end, at_most) &&
           nodes_are_sound((const int32_t *)batch->tokens.data + first, (const int32_t *)batch->parents.data + first,
                           (int)(end - first), vocabulary);
}

static int longest_path(const ts_checked_tree *tree) {
    int longest = 0;
    for (int leaf = 0; leaf < tree->nodes; leaf++) {
        int length = 0;
        for (int node = leaf; node >= 0; node = tree->parents[node]) {
            length++;
        }
        longest = length > longest ? length : longest;
    }
    return longest;
}

const char *tree_check_fault(const ts_tree_batch *batch, size_t index, int vocabulary) {
    ts_checked_tree tree;
    ts_error_set("%s", "");
    ts_status status = ts_tree_batch_check(batch, index, vocabulary, &tree);
    if (!tree_is_sound(batch, index, vocabulary)) {
        return status == TS_INVALID && *ts_error_message() != '\0' ? NULL : "an unsound tree got no clear refusal";
    }
    if (status != TS_OK) {
        return "a sound tree was refused";
    }
    const int32_t *offsets = (const int32_t *)batch->offsets.data + index;
    bool described =
        tree.round == ((const uint32_t *)batch->rounds.data)[index] && tree.nodes == offsets[1] - offsets[0] &&
        tree.tokens == (const int32_t *)batch->tokens.data + offsets[0] &&
        tree.parents == (const int32_t *)batch->parents.data + offsets[0] && tree.longest_path == longest_path(&tree);
    return described ? NULL : "a sound tree was described wrongly";
}
