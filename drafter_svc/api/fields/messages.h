/* Builds a conversation in the shape of a chat completion's, which is the one that templates take, from another API's
 * items. `messages` and `tools` are lists. The other values are the request's, and are shared. These do nothing once
 * something has failed. */
#ifndef TS_DRAFTER_SVC_API_FIELDS_MESSAGES_H
#define TS_DRAFTER_SVC_API_FIELDS_MESSAGES_H

#include "drafter_svc/api/fields/reader.h"

/* Each refuses a list that has passed its limit. A message or a tool takes kilobytes on its way through a template. */
void ts_messages_check_count(ts_request_reader *reader, const json_t *messages);
void ts_tools_check_count(ts_request_reader *reader, const json_t *tools);

/* Returns the new message, whose content is an empty list of texts. */
json_t *ts_messages_add(ts_request_reader *reader, json_t *messages, const char *role);

/* The last message if it is the assistant's, and otherwise a new one of the assistant's. */
json_t *ts_messages_assistant(ts_request_reader *reader, json_t *messages);

/* `content` is absent, a string, or a list of parts that have text. `where` names it in errors. */
void ts_message_add_content(ts_request_reader *reader, json_t *message, const json_t *content, const char *where);
void ts_message_add_reasoning(ts_request_reader *reader, json_t *message, const json_t *content, const char *where);

/* One such part, or a string. */
void ts_message_add_part(ts_request_reader *reader, json_t *message, const json_t *part, const char *where);

void ts_message_add_call(ts_request_reader *reader, json_t *message, const json_t *id, const json_t *name,
                         const json_t *arguments, const char *where);

/* Returns the new message, for its content to be added. */
json_t *ts_messages_add_result(ts_request_reader *reader, json_t *messages, const json_t *call_id, const char *where);

/* `tool` has a name, a description, `strict`, and its schema under `schema_key`. */
void ts_tools_add(ts_request_reader *reader, json_t *tools, const json_t *tool, const char *schema_key);

#endif
