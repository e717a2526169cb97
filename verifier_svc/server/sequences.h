/* What the verifier holds for one drafter's stream: the taps that it asked for, and its open sequences. */
#ifndef TS_VERIFIER_SVC_SERVER_SEQUENCES_H
#define TS_VERIFIER_SVC_SERVER_SEQUENCES_H

#include "common/base/buffer.h"
#include "common/rpc/messages/verify_messages.h"
#include "common/rpc/stream.h"
#include "verifier_svc/ranks/group.h"
#include "verifier_svc/server/chunk_size.h"
#include "verifier_svc/server/masking.h"
#include "verifier_svc/server/metrics.h"
#include "verifier_svc/server/waiting_line.h"

/* What all streams share. */
typedef struct ts_verifier {
    ts_tp_group *group;
    ts_engine *engine;                 /* rank 0's, for its pages; steps go through the group */
    ts_model_limits limits;            /* the engine's */
    ts_welcome welcome;                /* the model and the stated limits; feature_width is each stream's own */
    ts_projection_identity projection; /* of the `fc` that --drafter names; no taps without one */
    ts_chunk_sizer chunks;
    ts_masking masking;
    bool caches_prefixes;
    int drain_seconds;
    bool draining;
    bool rehearses; /* It is to record the usual graphs when the first drafter comes, whose taps they need. */
    uint32_t open_sequences;
    ts_waiting_line line;
    ts_verifier_metrics metrics;
    const double *device_seconds; /* that rank 0 has waited for its device */
} ts_verifier;

typedef struct ts_sequence {
    uint64_t id;
    ts_kv_sequence cache;
    ts_buffer tokens;               /* int32_t: the prompt, and all that has been committed since */
    struct ts_prefill_job *prefill; /* until its prompt has ended */
    uint32_t rounds;                /* trees verified so far */
    ts_sampling sampling;
    ts_masker *masker;      /* or NULL */
    int prompt_length;      /* less what it had generated before it was resumed */
    size_t feature_bytes;   /* sent for each token; 0 if it skips features */
    int mentions;           /* scratch for checking a batch */
    ts_logit_bias biases[]; /* `sampling` points here */
} ts_sequence;

typedef struct ts_peer {
    ts_verifier *verifier;
    ts_stream *stream;
    ts_taps taps;
    size_t feature_bytes; /* of one token */
    ts_buffer sequences;  /* ts_sequence *, in order of id */
    ts_line_place place;
} ts_peer;

/* Opens the sequence of a checked Prefill, with cache for it, of which up to `cacheable` tokens may be filled already.
 * It stays where it is in memory until it is closed. */
ts_status ts_peer_open(ts_peer *peer, const ts_prefill *request, int cacheable, ts_sequence **out);
ts_sequence *ts_peer_find(const ts_peer *peer, uint64_t id); /* NULL if it is not open */
void ts_peer_close(ts_peer *peer, uint64_t id);              /* does nothing if it is not open */
void ts_peer_close_all(ts_peer *peer);

/* The sequence's part in a step: a tree, or with no parents a piece of its prompt. The masker must be ready unless that
 * piece leaves more of the prompt to come. */
ts_step_item ts_sequence_item(ts_sequence *sequence, const int32_t *tokens, const int32_t *parents, int rows);

/* Call after a step has lengthened the sequence, and its tokens with it. */
void ts_peer_publish(const ts_peer *peer, ts_sequence *sequence);

/* The size of the top_logprobs of one token. */
size_t ts_sequence_alternative_bytes(const ts_sequence *sequence);

/* The size of one row of logits. */
size_t ts_peer_logit_bytes(const ts_peer *peer);

#endif
