#include "drafter_svc/budget/depth.h"

#include <math.h>

/* A child counts for its chance, less the tokens that its row of the step costs. One that is not worth that is not
 * sent.
 */
bool ts_depth_pays(const ts_draft_prices *prices, const ts_calibration *calibration, const double *scores, int count,
                   double pass_seconds) {
    double tokens = 0;
    for (int node = 0; node < count; node++) {
        double chance = ts_calibration_chance(calibration, scores[node]) * prices->child_chance;
        tokens += fmax(0, chance - prices->least_chance);
    }
    return tokens > pass_seconds * prices->rate;
}
