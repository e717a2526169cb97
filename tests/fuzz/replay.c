/* Stands in for libFuzzer in ordinary builds: runs each file of a folder, which the target must accept, and then seeded
 * mutations of them for a second. The mutations come in a fixed order, so a failure repeats with the same seed. */
#include "tests/fuzz/fuzz.h"
#include "tests/property/dice.h"

#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    MAX_INPUT_BYTES = 1 << 16
};

typedef struct input {
    int bytes;
    uint8_t data[MAX_INPUT_BYTES];
} input;

static void read_input(const char *path, input *out) {
    FILE *file = fopen(path, "rb");
    REQUIRE(file != NULL);
    out->bytes = (int)fread(out->data, 1, sizeof out->data, file);
    REQUIRE(feof(file));
    fclose(file);
}

static void run(const input *given) {
    uint8_t *exact = fuzz_copy(given->data, (size_t)given->bytes);
    LLVMFuzzerTestOneInput(exact, (size_t)given->bytes);
    free(exact);
}

static void mutate(dice *random, input *subject) {
    if (subject->bytes == 0) {
        return;
    }
    int at = roll(random, 0, subject->bytes - 1);
    int left = subject->bytes - at;
    int span = roll(random, 1, left < 8 ? left : 8);
    uint8_t *place = subject->data + at;
    switch (roll(random, 0, 6)) {
    case 0:
        *place ^= 1 << roll(random, 0, 7);
        break;
    case 1:
        *place += roll(random, -2, 2);
        break;
    case 2:
        memset(place, one_in(random, 2) ? 0 : 0xff, (size_t)span);
        break;
    case 3: /* bytes from elsewhere */
        memmove(place, subject->data + roll(random, 0, subject->bytes - span), (size_t)span);
        break;
    case 4:
        memmove(place, place + span, (size_t)(left - span));
        subject->bytes -= span;
        break;
    case 5: /* the span twice */
        if (subject->bytes + span <= MAX_INPUT_BYTES) {
            memmove(place + span, place, (size_t)left);
            subject->bytes += span;
        }
        break;
    default:
        subject->bytes = at;
    }
}

int main(int argc, char **argv) {
    char pattern[PATH_MAX];
    glob_t files;
    if (argc < 2 || snprintf(pattern, sizeof pattern, "%s/*", argv[1]) < 0 || glob(pattern, 0, NULL, &files) != 0) {
        fprintf(stderr, "Usage: %s FOLDER [SEED]     FOLDER holds inputs from tests/fuzz/seeds.py\n", argv[0]);
        return 2;
    }
    dice random = {argc > 2 ? strtoull(argv[2], NULL, 0) : 1};
    fprintf(stderr, "seed %" PRIu64 "\n", random.state);
    REQUIRE(files.gl_pathc > 0);
    static input subject;
    for (size_t i = 0; i < files.gl_pathc; i++) {
        read_input(files.gl_pathv[i], &subject);
        run(&subject);
        if (fuzz_accepted != i + 1) {
            fuzz_fail(files.gl_pathv[i], 1, "this sound input was refused");
        }
    }
    size_t mutations = 0;
    for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC; mutations++) {
        read_input(files.gl_pathv[mutations % files.gl_pathc], &subject);
        for (int changes = roll(&random, 1, 3); changes > 0; changes--) {
            mutate(&random, &subject);
        }
        run(&subject);
    }
    printf("%zu inputs and %zu mutations, of which %zu were accepted\n", files.gl_pathc, mutations,
           fuzz_accepted - files.gl_pathc);
    globfree(&files);
    return 0;
}
