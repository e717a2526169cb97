/* A hash of all that a target's config says of its arithmetic. Keys that change no logit, such as the length of the
 * context or the version that saved the file, are no part of it. */
#ifndef TS_COMMON_DECODER_CONFIG_DIGEST_H
#define TS_COMMON_DECODER_CONFIG_DIGEST_H

#include "common/decoder/config.h"

uint64_t ts_target_config_digest(const ts_target_config *config);

#endif
