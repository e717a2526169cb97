/* The model as the HTTP port's clients see it, with what the service's options add. It is read-only once open. */
#ifndef TS_DRAFTER_SVC_API_HTTP_SERVED_MODEL_H
#define TS_DRAFTER_SVC_API_HTTP_SERVED_MODEL_H

#include "common/rpc/messages/generate_messages.h"
#include "common/rpc/messages/serving_options.h"
#include "drafter_svc/request/text_model.h"

#define TS_MODEL_NOT_FOUND "model_not_found"

/* OpenAI's own. */
#define TS_DEFAULT_SAMPLING ((ts_sampling){.temperature = 1, .top_p = 1})

typedef struct ts_served_model {
    const ts_text_model *text;
    int name_count;
    char *names[TS_MAX_OPTION_REPEATS]; /* valid UTF-8; the first is for requests that give none */
    bool parse_special;                 /* for plain prompts that do not say */
    ts_sampling sampling;               /* for the fields that a request leaves out */
} ts_served_model;

/* `folder` is the checkpoint's, and `typed_name` serves unless the options give names. Close `out` whatever the
 * outcome; one that is all zeros may be closed too. */
ts_status ts_served_model_open(const ts_text_model *text, const char *folder, const char *typed_name,
                               const ts_serving_options *options, ts_served_model *out);
void ts_served_model_close(ts_served_model *model);

/* Gives the model's own copy of the name, or fails with TS_NOT_FOUND. */
ts_status ts_served_model_find_name(const ts_served_model *model, ts_rpc_text name, const char **out);

#endif
