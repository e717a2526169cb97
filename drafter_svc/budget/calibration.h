/* Turns the probability that a drafter claims for a node into the chance that the node is accepted, by what became of
 * recent nodes with like claims. */
#ifndef TS_DRAFTER_SVC_BUDGET_CALIBRATION_H
#define TS_DRAFTER_SVC_BUDGET_CALIBRATION_H

#include <stdbool.h>

enum {
    TS_CALIBRATION_BINS = 12
};

typedef struct ts_tally {
    double claimed, accepted;
} ts_tally;

/* All zeros is one that believes the drafter. */
typedef struct ts_calibration {
    ts_tally all, bins[TS_CALIBRATION_BINS];
} ts_calibration;

/* A `score` is the logarithm of a claim. */
double ts_calibration_chance(const ts_calibration *calibration, double score);
void ts_calibration_add(ts_calibration *calibration, double score, bool accepted);

/* Makes what it has seen so far count for less. */
void ts_calibration_fade(ts_calibration *calibration);

#endif
