/* The prompt for a conversation that came over gRPC. */
#ifndef TS_DRAFTER_SVC_REQUEST_CHAT_PROMPT_H
#define TS_DRAFTER_SVC_REQUEST_CHAT_PROMPT_H

#include "common/base/buffer.h"
#include "common/rpc/messages/generate_messages.h"
#include "drafter_svc/request/models.h"

/* Fills an empty buffer with int32_t ids. */
ts_status ts_chat_prompt_read(const ts_models *models, const ts_generate_chat *chat, ts_buffer *tokens);

#endif
