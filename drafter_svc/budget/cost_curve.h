/* Measured time against the size of a job: the rows of a step, or the sequences of a draft.
 *
 * A measurement is trusted for a while, and the longer the more often it has been made. Where there is none, the curve
 * guesses low. So a size that might pay gets tried, and no accident of timing rules one out for good. */
#ifndef TS_DRAFTER_SVC_BUDGET_COST_CURVE_H
#define TS_DRAFTER_SVC_BUDGET_COST_CURVE_H

enum {
    TS_COST_KNOTS = 32
};

typedef struct ts_cost_point {
    double size, seconds;
} ts_cost_point;

/* All zeros is one that knows nothing. */
typedef struct ts_cost_curve {
    struct {
        ts_cost_point mean;
        int samples;
        int rounds_left; /* for which it is trusted */
    } knots[TS_COST_KNOTS];
    /* The trusted knots, in order of size. Time never falls with size, nor rises faster than it. */
    int count;
    ts_cost_point points[TS_COST_KNOTS];
} ts_cost_curve;

/* The sizes worth telling apart: 1, 2, 3, 4, 6, 8, 12 and so on. A GPU pads no step of 16 or more such rows. */
int ts_cost_knot(int index);

void ts_cost_curve_add(ts_cost_curve *curve, int size, double seconds);
void ts_cost_curve_age(ts_cost_curve *curve); /* by one round */

double ts_cost_curve_at(const ts_cost_curve *curve, double size); /* 0 if it knows nothing */
double ts_cost_curve_largest(const ts_cost_curve *curve);         /* the largest trusted size, or 0 */

#endif
