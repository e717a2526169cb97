// How tensor-core attention cuts the keys that a row sees. It depends on the row's position alone.
//
// The last NEAR_KEYS are the row's own: in a tree they hold its ancestors, and they are gathered for each row. The far
// keys before them are cut into segments by absolute position. Unless a node is deeper than NEAR_KEYS they lie in the
// committed prefix, so a tree's nodes share one reading of them, and no node ever meets a sibling's key.
//
// Each segment's softmax starts afresh and leaves a part; a row's near keys and parts are then merged in order.
#pragma once

#include "kernels/math/visibility.h"

namespace ts_cuda {

constexpr int NEAR_KEYS = 16;

TS_INLINE ts_key_range far_keys(ts_key_range visible) {
    return {visible.first, ts_max(visible.first, visible.end - NEAR_KEYS)};
}

constexpr int SHORTEST_SEGMENT = 256;

// Short segments let a lone, short context use many multiprocessors, but every part costs about as much as 64 keys.
// So segments come in grades, each twice as long as the one before and reaching four times as far.
TS_INLINE int segment_keys(int grade) {
    return SHORTEST_SEGMENT << grade;
}

TS_INLINE int first_key_of_grade(int grade) {
    return grade == 0 ? 0 : 1024 << 2 * grade;
}

// `position` is under TS_MAX_TUNED_CONTEXT.
TS_INLINE int grade_of_key(int position) {
    int grade = 0;
    while (position >= first_key_of_grade(grade + 1)) {
        grade++;
    }
    return grade;
}

TS_INLINE int segment_of_key(int position) {
    int segment = 0;
    for (int grade = 0; position > first_key_of_grade(grade); grade++) {
        segment +=
            (ts_min(position, first_key_of_grade(grade + 1)) - first_key_of_grade(grade)) / SHORTEST_SEGMENT >> grade;
    }
    return segment;
}

} // namespace ts_cuda
