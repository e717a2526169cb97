/* A checksum of every tensor that a model loads, by XXH3, on threads of its own. It is a sum over blocks of whole
 * tensors, so processes that read the same files can each do a part, and the total does not depend on their number or
 * on how the model is sharded. The threads follow a little behind the loader, and so find the files in the page cache.
 */
#ifndef TS_COMMON_WEIGHTS_DIGEST_H
#define TS_COMMON_WEIGHTS_DIGEST_H

#include "common/formats/checkpoint.h"

#include <stdint.h>

typedef struct ts_weights_digest ts_weights_digest;

/* Does part `part` of `parts`. Destroy it before the checkpoint is closed. */
ts_status ts_weights_digest_create(int part, int parts, ts_weights_digest **out);
void ts_weights_digest_destroy(ts_weights_digest *digest); /* NULL is allowed */

/* For a plan of the whole model, which must be the same in every part. A name that it has had before is passed over. */
ts_status ts_weights_digest_list(ts_weights_digest *digest, const char *name, const ts_tensor *tensor);

/* For the load, which may leave tensors out: it has come to this one. */
void ts_weights_digest_pass(ts_weights_digest *digest, const char *name);

/* Does what is left, and gives its part of the sum. */
uint64_t ts_weights_digest_finish(ts_weights_digest *digest);

#endif
