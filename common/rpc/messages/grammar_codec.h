/* The Grammar message, which both APIs have. Nothing outside common/rpc includes this. */
#ifndef TS_COMMON_RPC_MESSAGES_GRAMMAR_CODEC_H
#define TS_COMMON_RPC_MESSAGES_GRAMMAR_CODEC_H

#include "common/grammar/source.h"
#include "common/rpc/internal.h"

#include <treespec/v1/common.pb-c.h>

/* NULL for TS_GRAMMAR_NONE, and otherwise one block, which the caller frees with gpr_free. It may point into the text.
 */
Treespec__V1__Grammar *ts_grammar_to_wire(const ts_grammar_source *source);

/* `wire` may be NULL. The text lives as long as the packet, and is not checked. */
ts_grammar_source ts_grammar_read(ts_packet *packet, const Treespec__V1__Grammar *wire);

#endif
