/* How deep `auto` has a stepwise drafter go: another pass is worth it if the tokens that it promises outweigh its time.
 */
#ifndef TS_DRAFTER_SVC_BUDGET_DEPTH_H
#define TS_DRAFTER_SVC_BUDGET_DEPTH_H

#include "drafter_svc/budget/budget.h"
#include "drafter_svc/budget/calibration.h"

/* `scores` are those of the nodes that would get children, in all the round's trees. */
bool ts_depth_pays(const ts_draft_prices *prices, const ts_calibration *calibration, const double *scores, int count,
                   double pass_seconds);

#endif
