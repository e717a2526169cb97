/* One Verify stream, from Hello to its end: takes its requests, and puts their work into the steps that all streams
 * share. */
#ifndef TS_VERIFIER_SVC_SERVER_SESSION_H
#define TS_VERIFIER_SVC_SERVER_SESSION_H

#include "verifier_svc/server/step.h"

typedef struct ts_session ts_session;

typedef enum ts_session_event {
    TS_SESSION_QUIET,
    TS_SESSION_EAGER, /* it took a request, and would take another before the next step */
    TS_SESSION_ENDED,
} ts_session_event;

/* Takes over the stream. If that fails, it ends the stream and returns NULL. */
ts_session *ts_session_create(ts_verifier *verifier, ts_stream *stream);

/* Frees its sequences. A stream that has not ended ends as TS_UNAVAILABLE, with the thread's error message. */
void ts_session_destroy(ts_session *session);

/* Takes its next request, if that has come and may begin. */
ts_session_event ts_session_receive(ts_session *session);

/* It has trees or prompts for the next step. */
bool ts_session_has_work(const ts_session *session);
int ts_session_prompts(const ts_session *session);
bool ts_session_decodes(const ts_session *session); /* It has a sequence that is past its prompt. */

/* Its next trees have not come, but are due so soon that a step should wait for them. */
bool ts_session_is_due(ts_session *session, double now);

/* Call a few times a second while steps are making progress, even within one. It may send a heartbeat. */
void ts_session_pulse(ts_session *session);

void ts_session_offer_trees(ts_session *session, ts_step *step);

/* With `only_short`, just those that can end within half of what a step takes of prompts. */
void ts_session_offer_prompts(ts_session *session, ts_step *step, bool only_short);

/* Call after the offers, once the step has run, unless it was empty. Fails only on a fault of the device. */
ts_status ts_session_collect(ts_session *session, const ts_step *step);

#endif
