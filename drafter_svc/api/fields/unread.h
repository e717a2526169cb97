/* The fields that clients send and that nothing here acts on. */
#ifndef TS_DRAFTER_SVC_API_FIELDS_UNREAD_H
#define TS_DRAFTER_SVC_API_FIELDS_UNREAD_H

#include "drafter_svc/api/fields/reader.h"

/* Refuses any unread field, unless it could not change the answer. It comes before the slow work on the prompt. */
void ts_refuse_unread(ts_request_reader *reader);

/* The same for the members of one field, of which those in `known` pass. NULL ends them. */
void ts_refuse_other_members(ts_request_reader *reader, const char *key, const char *const *known);

#endif
