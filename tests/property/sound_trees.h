/* What verifier.proto asks of a TreeBatch, restated in the plainest way, as a judge of ts_tree_batch_check. */
#ifndef TS_TESTS_PROPERTY_SOUND_TREES_H
#define TS_TESTS_PROPERTY_SOUND_TREES_H

#include "verifier_svc/server/tree_check.h"

bool tree_is_sound(const ts_tree_batch *batch, size_t index, int vocabulary);

/* NULL if ts_tree_batch_check refuses an unsound tree with a message, or describes a sound one rightly. Otherwise, what
 * it did wrong. */
const char *tree_check_fault(const ts_tree_batch *batch, size_t index, int vocabulary);

#endif
