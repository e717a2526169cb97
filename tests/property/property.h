/* Runs cmocka tests that each try a claim on many random cases. */
#ifndef TS_TESTS_PROPERTY_PROPERTY_H
#define TS_TESTS_PROPERTY_PROPERTY_H

#include "tests/property/dice.h"
#include "tests/unit/fixtures.h"

/* Reads the program's arguments, [SEED [TIMES]], and prints the seed. TIMES multiplies the numbers of cases. */
void choose_seed(int argc, char **argv);

/* Calls `property` for each case, with dice that depend only on the seed and the case's number. */
void try_cases(int cases, void (*property)(dice *random));

/* Fails the test, naming the seed and the case, unless the condition holds. */
#define HOLDS(condition) ((condition) ? (void)0 : fail_property(__FILE__, __LINE__, #condition))
_Noreturn void fail_property(const char *file, int line, const char *what);

#endif
