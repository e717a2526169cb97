/* Finds the test data, and reads the KDTR bundles that `python -m refs.generate` wrote. */
#ifndef TS_TESTS_SUPPORT_BUNDLE_H
#define TS_TESTS_SUPPORT_BUNDLE_H

#include "common/formats/kdtr.h"
#include "tests/support/harness.h"

const char *bundle_path(const char *name); /* within TREESPEC_BUNDLE_DIR */
const char *shared_path(const char *name); /* within TREESPEC_SHARED_DIR */

/* For main: ends the program with EXIT_SKIPPED if TREESPEC_SHARED_DIR lacks `name`. */
void skip_unless_shared(const char *name);

/* A bundle, and the case in it that fields are read from. Its arrays last until another bundle is opened. */
typedef struct bundle {
    ts_kdtr file;
    const char *prefix; /* "NAME/" within a case, and at first "" */
} bundle;

bundle open_bundle(const char *name);

/* Ends the present case (end_case), and moves to the next and names it. Returns false after the last. */
bool next_case(bundle *cases);

bool has_field(const bundle *source, const char *name);
ts_kdtr_array field(const bundle *source, const char *name);

/* These check the field's type. */
const int32_t *int_field(const bundle *source, const char *name);
const double *double_field(const bundle *source, const char *name);
const float *float_field(const bundle *source, const char *name); /* F32, or else converted from BF16 */

#endif
