#include "common/text/vocabulary.h"

#include "common/base/buffer.h"

#include <stdlib.h>
#include <string.h>

/* FNV-1a, which gives the hash of every prefix on its way. */
#define HASH_START UINT64_C(0xcbf29ce484222325)
#define HASH_FACTOR UINT64_C(0x100000001b3)

typedef struct entry {
    size_t offset; /* into the text */
    size_t bytes;
    ts_token_kind kind;
    ts_added_flags flags;
    bool mergeable;
} entry;

struct ts_vocabulary {
    int capacity, size;
    entry *entries; /* [capacity] */
    ts_buffer text;
    int32_t *slots; /* a hash table with linear probing, at most half full: id + 1, or 0 if free */
    size_t slot_mask;
    size_t longest_added[256]; /* by first byte */
    size_t longest_with[256];  /* by any byte */
};

ts_status ts_vocabulary_create(int capacity, ts_vocabulary **out) {
    size_t slots = 2;
    while (slots < 2 * (size_t)capacity) {
        slots *= 2;
    }
    ts_vocabulary *vocabulary = calloc(1, sizeof *vocabulary);
    if (vocabulary != NULL) {
        vocabulary->capacity = capacity;
        vocabulary->entries = calloc((size_t)capacity, sizeof *vocabulary->entries);
        vocabulary->slots = calloc(slots, sizeof *vocabulary->slots);
        vocabulary->slot_mask = slots - 1;
    }
    if (vocabulary == NULL || vocabulary->entries == NULL || vocabulary->slots == NULL) {
        ts_vocabulary_destroy(vocabulary);
        return TS_FAIL(TS_EXHAUSTED, "out of memory for a vocabulary of %d tokens", capacity);
    }
    *out = vocabulary;
    return TS_OK;
}

void ts_vocabulary_destroy(ts_vocabulary *vocabulary) {
    if (vocabulary == NULL) {
        return;
    }
    free(vocabulary->entries);
    free(vocabulary->slots);
    ts_buffer_free(&vocabulary->text);
    free(vocabulary);
}

static uint64_t extend_hash(uint64_t hash, const char *text, size_t bytes) {
    for (size_t i = 0; i < bytes; i++) {
        hash = (hash ^ (unsigned char)text[i]) * HASH_FACTOR;
    }
    return hash;
}

/* The slot that holds the token, or else the free one where it would go. An added token may be spelled like an ordinary
 * one, so the two are told apart. */
static int32_t *find_slot(const ts_vocabulary *vocabulary, uint64_t hash, const char *text, size_t bytes,
                          bool ordinary) {
    for (size_t at = (size_t)(hash ^ hash >> 32);; at++) {
        int32_t *slot = &vocabulary->slots[at & vocabulary->slot_mask];
        if (*slot == 0) {
            return slot;
        }
        const entry *held = &vocabulary->entries[*slot - 1];
        if (held->bytes == bytes && (ordinary ? held->mergeable : held->kind != TS_TOKEN_ORDINARY) &&
            memcmp((const char *)vocabulary->text.data + held->offset, text, bytes) == 0) {
            return slot;
        }
    }
}

ts_status ts_vocabulary_add(ts_vocabulary *vocabulary, int32_t id, ts_token token, const char *origin) {
    if (id < 0 || id >= vocabulary->capacity || vocabulary->entries[id].kind != TS_TOKEN_ABSENT) {
        return TS_FAIL(TS_INVALID, "%s: token id %d is out of range or used twice", origin, id);
    }
    if (token.bytes == 0) {
        return TS_FAIL(TS_INVALID, "%s: token %d is empty", origin, id);
    }
    bool ordinary = token.kind == TS_TOKEN_ORDINARY;
    uint64_t hash = extend_hash(HASH_START, token.text, token.bytes);
    int32_t *slot = find_slot(vocabulary, hash, token.text, token.bytes, ordinary);
    if (*slot != 0) {
        return TS_FAIL(TS_INVALID, "%s: tokens %d and %d have the same bytes", origin, *slot - 1, id);
    }
    size_t offset = vocabulary->text.bytes;
    TS_TRY(ts_buffer_append(&vocabulary->text, token.text, token.bytes));
    vocabulary->entries[id] = (entry){offset, token.bytes, token.kind, token.flags, ordinary};
    *slot = id + 1;
    if (id >= vocabulary->size) {
        vocabulary->size = id + 1;
    }
    for (size_t i = 0; i < token.bytes; i++) {
        size_t *known = &vocabulary->longest_with[(unsigned char)token.text[i]];
        *known = token.bytes > *known ? token.bytes : *known;
    }
    size_t *longest = &vocabulary->longest_added[(unsigned char)token.text[0]];
    if (!ordinary && token.bytes > *longest) {
        *longest = token.bytes;
    }
    return TS_OK;
}

void ts_vocabulary_make_mergeable(ts_vocabulary *vocabulary, int32_t id) {
    vocabulary->entries[id].mergeable = true;
}

bool ts_vocabulary_is_mergeable(const ts_vocabulary *vocabulary, int32_t id) {
    return vocabulary->entries[id].mergeable;
}

int ts_vocabulary_size(const ts_vocabulary *vocabulary) {
    return vocabulary->size;
}

ts_token ts_vocabulary_token(const ts_vocabulary *vocabulary, int32_t id) {
    if (id < 0 || id >= vocabulary->size) {
        return (ts_token){.text = "", .kind = TS_TOKEN_ABSENT};
    }
    const entry *held = &vocabulary->entries[id];
    return (ts_token){(const char *)vocabulary->text.data + held->offset, held->bytes, held->kind, held->flags};
}

int32_t ts_vocabulary_find(const ts_vocabulary *vocabulary, const char *text, size_t bytes) {
    return *find_slot(vocabulary, extend_hash(HASH_START, text, bytes), text, bytes, true) - 1;
}

/* A byte is at least one part in n of its token, if the longest token that holds such a byte has n. */
size_t ts_vocabulary_fewest_tokens(const ts_vocabulary *vocabulary, const char *text, size_t bytes) {
    size_t counts[256] = {0};
    for (size_t i = 0; i < bytes; i++) {
        counts[(unsigned char)text[i]]++;
    }
    size_t tokens = 0;
    for (int value = 0; value < 256; value++) {
        char byte = (char)value;
        if (counts[value] > 0 && ts_vocabulary_find(vocabulary, &byte, 1) >= 0) {
            tokens += counts[value] / vocabulary->longest_with[value];
        }
    }
    return tokens;
}

int ts_vocabulary_missing_byte(const ts_vocabulary *vocabulary) {
    for (int value = 0; value < 256; value++) {
        char byte = (char)value;
        if (ts_vocabulary_find(vocabulary, &byte, 1) < 0) {
            return value;
        }
    }
    return -1;
}

int32_t ts_vocabulary_find_added(const ts_vocabulary *vocabulary, const char *text, size_t bytes) {
    return *find_slot(vocabulary, extend_hash(HASH_START, text, bytes), text, bytes, false) - 1;
}

int32_t ts_vocabulary_match_added(const ts_vocabulary *vocabulary, const char *text, size_t bytes, bool normalized) {
    int32_t match = -1;
    uint64_t hash = HASH_START;
    for (size_t length = 1; length <= bytes && length <= vocabulary->longest_added[(unsigned char)text[0]]; length++) {
        hash = extend_hash(hash, text + length - 1, 1);
        int32_t slot = *find_slot(vocabulary, hash, text, length, false);
        if (slot != 0 && vocabulary->entries[slot - 1].flags.normalized == normalized) {
            match = slot - 1;
        }
    }
    return match;
}
