/* Answers Hello: checks that the drafter and the verifier belong together, and settles its features. */
#ifndef TS_VERIFIER_SVC_SERVER_HELLO_H
#define TS_VERIFIER_SVC_SERVER_HELLO_H

#include "verifier_svc/server/sequences.h"

/* Sends Welcome, unless it fails. */
ts_status ts_peer_greet(ts_peer *peer, const ts_hello *hello);

#endif
