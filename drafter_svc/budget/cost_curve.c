#include "drafter_svc/budget/cost_curve.h"

#include "kernels/base/arithmetic.h"

#include <math.h>
#include <stdbool.h>

enum {
    LONE_TRUST_ROUNDS = 3, /* for a size that has been measured only once */
    TRUST_ROUNDS = 24,     /* doubled by each further sample */
    MOST_DOUBLINGS = 4,
};

static const double SAMPLE_WEIGHT = 0.2;
static const double MOST_SURPRISE = 1.5; /* a slower sample is more likely a hiccup than news */

int ts_cost_knot(int index) {
    return index == 0 ? 1 : (2 + (index - 1) % 2) << (index - 1) / 2;
}

static void list_trusted(ts_cost_curve *curve) {
    ts_cost_point *points = curve->points;
    curve->count = 0;
    for (int i = 0; i < TS_COST_KNOTS; i++) {
        if (curve->knots[i].rounds_left > 0) {
            points[curve->count++] = curve->knots[i].mean;
        }
    }
    for (int i = curve->count - 2; i >= 0; i--) {
        points[i].seconds = fmin(points[i].seconds, points[i + 1].seconds);
    }
    for (int i = 1; i < curve->count; i++) {
        points[i].seconds = fmin(points[i].seconds, points[i - 1].seconds * points[i].size / points[i - 1].size);
    }
}

void ts_cost_curve_add(ts_cost_curve *curve, int size, double seconds) {
    if (size < 1 || !isfinite(seconds) || seconds <= 0) {
        return;
    }
    int index = 0;
    while (index < TS_COST_KNOTS - 1 && ts_cost_knot(index) < size) {
        index++;
    }
    ts_cost_point *mean = &curve->knots[index].mean;
    double scaled = mean->seconds * fmax(1, size / fmax(mean->size, 1));
    int *samples = &curve->knots[index].samples;
    /* The first run of a size is often slow, so the second may overrule it. */
    bool overrules = seconds * (*samples == 1 ? 1 : MOST_SURPRISE * MOST_SURPRISE) < mean->seconds;
    if (curve->knots[index].rounds_left == 0 || overrules) {
        *mean = (ts_cost_point){size, seconds};
    } else {
        mean->size += SAMPLE_WEIGHT * (size - mean->size);
        mean->seconds += SAMPLE_WEIGHT * (fmin(seconds, MOST_SURPRISE * scaled) - mean->seconds);
    }
    curve->knots[index].rounds_left = *samples == 0 ? LONE_TRUST_ROUNDS : TRUST_ROUNDS << *samples;
    *samples = ts_min(*samples + 1, MOST_DOUBLINGS);
    list_trusted(curve);
}

void ts_cost_curve_age(ts_cost_curve *curve) {
    for (int i = 0; i < TS_COST_KNOTS; i++) {
        if (curve->knots[i].rounds_left > 0 && --curve->knots[i].rounds_left == 0) {
            list_trusted(curve);
        }
    }
}

static double slope(const ts_cost_point *from, const ts_cost_point *to) {
    return (to->seconds - from->seconds) / (to->size - from->size);
}

double ts_cost_curve_at(const ts_cost_curve *curve, double size) {
    if (curve->count == 0) {
        return 0;
    }
    const ts_cost_point *first = curve->points;
    const ts_cost_point *last = first + curve->count - 1;
    if (size <= first->size) {
        return first->seconds * sqrt(size / first->size);
    }
    if (size >= last->size && first == last) {
        return last->seconds * sqrt(sqrt(size / last->size));
    }
    if (size >= last->size) {
        return last->seconds + 0.7 * slope(first, last) * (size - last->size);
    }
    const ts_cost_point *below = first;
    while (below[1].size < size) {
        below++;
    }
    return below->seconds + slope(below, below + 1) * (size - below->size);
}

double ts_cost_curve_largest(const ts_cost_curve *curve) {
    return curve->count > 0 ? curve->points[curve->count - 1].size : 0;
}
