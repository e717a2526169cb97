/* The ids of a conversation's tool calls, for a model that reads a tool's name from them. A history that began with
 * another model, or that a client has rewritten, has ids such as "call_9xK2". */
#ifndef TS_COMMON_CHAT_CALL_IDS_H
#define TS_COMMON_CHAT_CALL_IDS_H

#include "kernels/base/status.h"

#include <jansson.h>

/* Changes each id that is not "functions.NAME:INDEX" into that, in its call and in the call's result. An id depends
 * only on the messages before it, so a longer conversation keeps its cached prefix. The messages and their calls are
 * the caller's own, and each call has a function with a name. *next_index becomes the first that is free. */
ts_status ts_chat_number_calls(json_t *messages, int *next_index);

#endif
