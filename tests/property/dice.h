/* Seeded random numbers that are the same on every machine: SplitMix64. */
#ifndef TS_TESTS_PROPERTY_DICE_H
#define TS_TESTS_PROPERTY_DICE_H

#include <stdbool.h>
#include <stdint.h>

typedef struct dice {
    uint64_t state;
} dice;

static inline uint64_t roll_bits(dice *random) {
    uint64_t bits = random->state += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

/* Both ends are included. */
static inline int roll(dice *random, int lowest, int highest) {
    return lowest + (int)(roll_bits(random) % (uint64_t)(highest - lowest + 1));
}

static inline bool one_in(dice *random, int times) {
    return roll(random, 1, times) == 1;
}

#endif
