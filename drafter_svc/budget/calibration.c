#include "drafter_svc/budget/calibration.h"

#include <math.h>

/* Both in accepted nodes that were claimed. */
static const double PRIOR = 1.5;
static const double MEMORY = 96;

static const double BIN_WIDTH = 0.5;
static const double FADING = 0.85;

static int bin_of(double score) {
    return (int)fmax(0, fmin(-score / BIN_WIDTH, TS_CALIBRATION_BINS - 1));
}

static double ratio_of(ts_tally tally, double prior_ratio) {
    return (tally.accepted + PRIOR * prior_ratio) / (tally.claimed + PRIOR);
}

double ts_calibration_chance(const ts_calibration *calibration, double score) {
    return fmin(1, exp(score) * ratio_of(calibration->bins[bin_of(score)], ratio_of(calibration->all, 1)));
}

static void scale(ts_tally *tally, double factor) {
    tally->claimed *= factor;
    tally->accepted *= factor;
}

static void count(ts_tally *tally, double claim, bool accepted) {
    tally->claimed += claim;
    tally->accepted += accepted;
    scale(tally, MEMORY / fmax(MEMORY, fmax(tally->claimed, tally->accepted)));
}

void ts_calibration_add(ts_calibration *calibration, double score, bool accepted) {
    double claim = exp(score);
    count(&calibration->all, claim, accepted);
    count(&calibration->bins[bin_of(score)], claim, accepted);
}

void ts_calibration_fade(ts_calibration *calibration) {
    scale(&calibration->all, FADING);
    for (int i = 0; i < TS_CALIBRATION_BINS; i++) {
        scale(&calibration->bins[i], FADING);
    }
}
