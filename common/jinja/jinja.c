/* The entry points. Each makes one jinja_run, which holds its memory and catches its failures. */
#include "common/jinja/jinja.h"

#include "common/jinja/interpreter.h"
#include "common/jinja/print.h"

#include <stdlib.h>
#include <string.h>

struct ts_jinja {
    jinja_run parse; /* owns the nodes */
    const jinja_node *statements;
};

typedef struct parsing {
    const char *source;
    size_t bytes;
    ts_jinja *template;
} parsing;

static void parse(jinja_run *run, void *context) {
    parsing *job = context;
    job->template->statements = jinja_parse(run, job->source, job->bytes);
}

ts_status ts_jinja_parse(const char *source, size_t bytes, ts_jinja **out) {
    *out = NULL;
    ts_jinja *template = calloc(1, sizeof *template);
    if (template == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of memory for a template");
    }
    template->parse.limits = TS_JINJA_LIMITS;
    ts_status status = jinja_attempt(&template->parse, parse, &(parsing){source, bytes, template});
    if (status != TS_OK) {
        ts_jinja_destroy(template);
        return status;
    }
    *out = template;
    return TS_OK;
}

void ts_jinja_destroy(ts_jinja *template) {
    if (template != NULL) {
        jinja_release(&template->parse);
        free(template);
    }
}

typedef struct rendering {
    const ts_jinja *template;
    const ts_jinja_input *input;
    ts_jinja_output *out;
} rendering;

static jinja_dict variables_of(jinja_run *run, const json_t *object, bool is_data, const char *const *own_words) {
    return json_is_object(object) ? jinja_from_json(run, object, is_data, own_words).dict : (jinja_dict){0};
}

static void render(jinja_run *run, void *context) {
    const rendering *job = context;
    jinja_scope own = {.names = variables_of(run, job->input->own, false, NULL)};
    jinja_scope data = {.names = variables_of(run, job->input->data, true, job->input->own_words), .outer = &own};
    jinja_text text = jinja_capture(run, &data, job->template->statements);
    char *block = calloc(2 * text.length + 1, 1); /* the text, and then its origins */
    if (block == NULL) {
        jinja_fail(run, TS_EXHAUSTED, "out of memory");
    }
    *job->out = (ts_jinja_output){memcpy(block, text.bytes, text.length), text.length, (bool *)block + text.length};
    if (text.from_data != NULL) {
        memcpy(job->out->from_data, text.from_data, text.length);
    }
}

static ts_status run_once(ts_jinja_limits limits, void (*work)(jinja_run *run, void *context), void *context) {
    jinja_run run = {.limits = limits};
    ts_status status = jinja_attempt(&run, work, context);
    jinja_release(&run);
    return status;
}

ts_status ts_jinja_render(const ts_jinja *template, const ts_jinja_input *input, ts_jinja_output *out) {
    *out = (ts_jinja_output){0};
    return run_once(input->limits, render, &(rendering){template, input, out});
}

void ts_jinja_output_free(ts_jinja_output *output) {
    free(output->text);
    *output = (ts_jinja_output){0};
}

typedef struct writing {
    const json_t *value;
    ts_buffer *out;
} writing;

static void write_json(jinja_run *run, void *context) {
    const writing *job = context;
    jinja_json_style style = jinja_plain_json_style();
    jinja_text text = jinja_to_json(run, jinja_from_json(run, job->value, false, NULL), &style);
    if (ts_buffer_append(job->out, text.bytes, text.length) != TS_OK) {
        jinja_fail(run, TS_EXHAUSTED, "out of memory");
    }
}

ts_status ts_jinja_write_json(const json_t *value, ts_buffer *out) {
    return run_once(TS_JINJA_LIMITS, write_json, &(writing){value, out});
}
