/* The Sampling message, which both APIs have. Nothing outside common/rpc includes this. */
#ifndef TS_COMMON_RPC_MESSAGES_SAMPLING_CODEC_H
#define TS_COMMON_RPC_MESSAGES_SAMPLING_CODEC_H

#include "common/batch/sampling.h"
#include "common/rpc/internal.h"

#include <treespec/v1/common.pb-c.h>

/* One block, which the caller frees with gpr_free. */
Treespec__V1__Sampling *ts_sampling_to_wire(const ts_sampling *sampling);

/* `wire` may be NULL. The biases live as long as the packet. */
ts_sampling ts_sampling_read(ts_packet *packet, const Treespec__V1__Sampling *wire);

#endif
