// Batch-invariant split-KV: how attention cuts the keys that a row sees. It depends on the row's position alone.
//
// The last NEAR_KEYS are the row's own: in a tree they hold its ancestors, and they are gathered for each row. The far
// keys before them are cut into splits by absolute position. Unless a node is deeper than NEAR_KEYS they lie in the
// committed prefix, so a tree's nodes share one reading of them, and no node ever meets a sibling's key.
//
// Each split's softmax starts afresh and leaves a partial; a row's partials are folded in order, and then
// joined with its near keys.
#pragma once

#include "kernels/math/visibility.h"

namespace ts_cuda {

constexpr int NEAR_KEYS = 16;

TS_INLINE ts_key_range far_keys(ts_key_range visible) {
    return {visible.first, ts_max(visible.first, visible.end - NEAR_KEYS)};
}

constexpr int SHORTEST_SPLIT = 256, LONGEST_SPLIT = 16384; // within TS_MAX_TUNED_CONTEXT

// Short splits let a lone, short context use many multiprocessors, but every partial costs about as much as 64 keys.
// So splits come in grades, each twice as long as the one before. They start at 4k, 32k, 128k, 512k and so on.
TS_INLINE int split_keys(int grade) {
    return SHORTEST_SPLIT << grade;
}

TS_INLINE int first_key_of_grade(int grade) {
    return grade <= 1 ? grade * 4096 : 2048 << 2 * grade;
}

// `position` is under TS_MAX_TUNED_CONTEXT.
TS_INLINE int grade_of_key(int position) {
    int grade = 0;
    while (position >= first_key_of_grade(grade + 1)) {
        grade++;
    }
    return grade;
}

// The position after the last key of the split that holds `position`.
TS_INLINE int end_of_split(int position) {
    return (position | (split_keys(grade_of_key(position)) - 1)) + 1;
}

TS_INLINE int split_of_key(int position) {
    int split = 0;
    for (int grade = 0; position > first_key_of_grade(grade); grade++) {
        split +=
            (ts_min(position, first_key_of_grade(grade + 1)) - first_key_of_grade(grade)) / SHORTEST_SPLIT >> grade;
    }
    return split;
}

} // namespace ts_cuda
