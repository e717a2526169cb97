/* Answers Hello: checks that the drafter and the verifier belong together, and settles its features. */
#ifndef TS_VERIFIER_SVC_GREETING_H
#define TS_VERIFIER_SVC_GREETING_H

#include "verifier_svc/peer.h"

/* Sends Welcome, unless it fails. */
ts_status ts_peer_greet(ts_peer *peer, const ts_hello *hello);

#endif
