/* A request's news as OpenAI's objects: one whole answer, or a stream of server-sent events. It knows no socket. */
#ifndef TS_DRAFTER_SVC_HTTP_ANSWER_H
#define TS_DRAFTER_SVC_HTTP_ANSWER_H

#include "common/chat/reply.h"
#include "drafter_svc/http/ask.h"
#include "drafter_svc/http/json_writer.h"
#include "drafter_svc/http/news.h"

typedef struct ts_http_answer {
    const ts_served_model *model;
    const ts_http_ask *ask;
    uint64_t id;
    long long created; /* Unix time */
    bool begun;
    ts_reply *reply; /* for a chat */

    /* For a completion's log-probabilities. */
    ts_commit *decoder;
    size_t characters; /* so far */
    ts_buffer offsets; /* size_t: one for each token of the latest news */
} ts_http_answer;

/* The model and the ask must outlive it. Close it whatever the outcome. */
ts_status ts_http_answer_open(ts_http_answer *answer, const ts_served_model *model, const ts_http_ask *ask,
                              uint64_t id);
void ts_http_answer_close(ts_http_answer *answer);

/* For a stream, puts the events that the news calls for, if any. After a failure those are all but the error itself.
 * Otherwise the news is the whole result. */
void ts_http_answer_put(ts_http_answer *answer, const ts_http_news *news, ts_json_writer *out);

#endif
