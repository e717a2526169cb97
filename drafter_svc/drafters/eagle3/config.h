/* An EAGLE-3 or 3.1 drafter's sizes and settings, from a config.json in the original form, SpecForge's, the speculators
 * library's, DeepSpec's or that with MLA. */
#ifndef TS_DRAFTER_SVC_DRAFTERS_EAGLE3_CONFIG_H
#define TS_DRAFTER_SVC_DRAFTERS_EAGLE3_CONFIG_H

#include "drafter_svc/drafters/drafter.h"

typedef struct ts_eagle3_config {
    ts_taps taps;
    int vocabulary;       /* the rows of its embedding, if it has one */
    int draft_vocabulary; /* the rows of its head */
    bool norms_residual;  /* The residual stream starts from the state after `hidden_norm`, and not before. */
    bool norms_carry;     /* A child starts from its parent's state after the final norm, and not before. */
} ts_eagle3_config;

/* Refuses, by name, any key that would change the mathematics and is not honoured; and, with both values, a drafter
 * made for another target. */
ts_status ts_eagle3_config_read(const ts_drafter_setup *setup, ts_eagle3_config *out, ts_decoder_config *decoder);

#endif
