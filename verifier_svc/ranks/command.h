/* The engine calls that rank 0 tells the other ranks to make, as bytes: a header, and a body of the size that it gives.
 * Plain functions: no socket, no model. */
#ifndef TS_VERIFIER_SVC_RANKS_COMMAND_H
#define TS_VERIFIER_SVC_RANKS_COMMAND_H

#include "common/base/buffer.h"
#include "common/batch/builder.h"
#include "common/batch/token_masks.h"
#include "common/decoder/config.h"

typedef enum ts_command_kind {
    TS_COMMAND_STEP = 1,
    TS_COMMAND_READ_LOGITS,
} ts_command_kind;

typedef struct ts_command_header {
    int32_t kind;
    int32_t argument; /* a step's count of items, or the item whose logits are read */
    uint64_t body_bytes;
} ts_command_header;

/* Each replaces what `out` holds by a header and its body. */
ts_status ts_command_write_step(const ts_taps *taps, const ts_step_item *items, int count, ts_buffer *out);
ts_status ts_command_write_read_logits(int item, ts_buffer *out);

/* The last step that was read. */
typedef struct ts_step_command {
    ts_taps taps;
    int count;
    ts_step_item items[TS_MAX_TREE_NODES];
    ts_kv_sequence sequences[TS_MAX_TREE_NODES];
} ts_step_command;

/* Both fail with TS_INVALID for anything that could take a kernel out of its memory. A header that passes has a body of
 * bounded size. The step points into the body, which must be aligned as malloc's memory is. */
ts_status ts_command_check_header(const ts_command_header *header, const ts_model_limits *limits, int last_count);
ts_status ts_command_read_step(const ts_command_header *header, void *body, const ts_target_config *config,
                               const ts_model_limits *limits, ts_step_command *out);

/* The same for the count and the indices of the masks that follow a step with masked items. */
ts_status ts_command_check_masks(const ts_token_masks *masks);

#endif
