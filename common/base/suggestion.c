#include "common/base/suggestion.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

enum {
    MAX_WORD_BYTES = 47,
    LEAST_PART_BYTES = 3,
    BYTES_PER_SLIP = 3,
    MOST_SLIPS = 3,
};

static void fold(const char *word, size_t bytes, char out[MAX_WORD_BYTES + 1]) {
    for (size_t i = 0; i < bytes; i++) {
        out[i] = (char)(word[i] == '_' ? '-' : tolower((unsigned char)word[i]));
    }
    out[bytes] = '\0';
}

static size_t least(size_t one, size_t other) {
    return one < other ? one : other;
}

/* The optimal string alignment distance: a slip adds, drops or changes a letter, or swaps two neighbours. */
static size_t count_slips(const char *one, const char *other) {
    size_t rows = strlen(one);
    size_t columns = strlen(other);
    size_t slips[MAX_WORD_BYTES + 1][MAX_WORD_BYTES + 1] = {0};
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                slips[i][j] = i + j;
                continue;
            }
            slips[i][j] =
                least(least(slips[i - 1][j], slips[i][j - 1]) + 1, slips[i - 1][j - 1] + (one[i - 1] != other[j - 1]));
            if (i > 1 && j > 1 && one[i - 1] == other[j - 2] && one[i - 2] == other[j - 1]) {
                slips[i][j] = least(slips[i][j], slips[i - 2][j - 2] + 1);
            }
        }
    }
    return slips[rows][columns];
}

void ts_suggestion_consider(ts_suggestion *suggestion, const char *word) {
    size_t bytes = strlen(word);
    if (suggestion->bytes == 0 || suggestion->bytes > MAX_WORD_BYTES || bytes > MAX_WORD_BYTES) {
        return;
    }
    char typed[MAX_WORD_BYTES + 1];
    char meant[MAX_WORD_BYTES + 1];
    fold(suggestion->typed, suggestion->bytes, typed);
    fold(word, bytes, meant);
    size_t distance = count_slips(typed, meant);
    size_t shorter = least(suggestion->bytes, bytes);
    bool is_slip = distance <= least((shorter + 1) / BYTES_PER_SLIP, MOST_SLIPS);
    /* As temp is to temperature, or model-path to model. */
    bool shares_start = shorter >= LEAST_PART_BYTES && strncmp(typed, meant, shorter) == 0;
    if ((is_slip || shares_start) && (suggestion->best == NULL || distance < suggestion->distance)) {
        suggestion->best = word;
        suggestion->distance = distance;
    }
}
