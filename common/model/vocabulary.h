/* The target's two ends, its embedding and its output head. The drafter uses them too. */
#ifndef TS_COMMON_MODEL_VOCABULARY_H
#define TS_COMMON_MODEL_VOCABULARY_H

#include "common/model/loader.h"
#include "common/model/target_config.h"

typedef struct ts_vocabulary {
    ts_view embedding; /* [vocabulary, hidden], as stored */
    ts_matrix *head;
} ts_vocabulary;

/* The loader's checkpoint is the target's. Its scope is changed. */
ts_vocabulary ts_vocabulary_load(ts_loader *loader, const ts_target_config *config);

#endif
