#include "common/jinja/builtins.h"

#include "common/jinja/arithmetic.h"
#include "common/jinja/print.h"

const jinja_builtin *jinja_find_builtin(jinja_run *run, const jinja_builtin *table, jinja_text name) {
    jinja_spend(run, 1);
    for (; name.length > 0 && table->name != NULL; table++) {
        if (table->name[0] == name.bytes[0] && jinja_text_is(name, table->name)) {
            return table;
        }
    }
    return NULL;
}

static void bind_named(jinja_call *call, const jinja_builtin *builtin, size_t first_free, size_t parameters,
                       const jinja_value pair[2]) {
    for (size_t i = first_free; i < parameters; i++) {
        if (jinja_text_is(pair[0].text, builtin->parameters[i])) {
            call->at[i] = pair[1];
            return;
        }
    }
    if (!builtin->takes_rest) {
        jinja_fail(call->run, TS_UNSUPPORTED, "the argument '%.*s' of %s is not supported", (int)pair[0].text.length,
                   pair[0].text.bytes, builtin->name);
    }
    jinja_assign(call->run, &call->rest.named, pair[0], pair[1]);
}

jinja_value jinja_call_builtin(jinja_run *run, const jinja_builtin *builtin, jinja_value self,
                               jinja_arguments arguments) {
    jinja_enter(run);
    jinja_call call = {.run = run, .self = self, .variant = builtin->variant};
    size_t parameters = 0;
    while (parameters < JINJA_MAX_PARAMETERS && builtin->parameters[parameters] != NULL) {
        parameters++;
    }
    for (size_t i = 0; i < arguments.positional.count; i++) {
        if (i < parameters) {
            call.at[i] = arguments.positional.items[i];
        } else if (builtin->takes_rest) {
            jinja_push(run, &call.rest.positional, arguments.positional.items[i]);
        } else {
            jinja_fail(run, TS_UNSUPPORTED, "%s with %zu arguments is not supported", builtin->name,
                       arguments.positional.count);
        }
    }
    for (size_t i = 0; i < arguments.named.pairs.count; i += 2) {
        bind_named(&call, builtin, arguments.positional.count, parameters, &arguments.named.pairs.items[i]);
    }
    jinja_value result = builtin->function(&call);
    jinja_leave(run);
    return result;
}

jinja_text jinja_join(jinja_run *run, jinja_list items, jinja_text separator) {
    jinja_spend(run, items.count);
    jinja_text whole = jinja_own_text("");
    for (size_t i = 0; i < items.count; i++) {
        if (i > 0) {
            jinja_append(run, &whole, separator);
        }
        jinja_append(run, &whole, jinja_to_text(run, items.items[i]));
    }
    return whole;
}

jinja_text jinja_indentation(jinja_run *run, jinja_value width) {
    if (width.kind == JINJA_STRING) {
        return width.text;
    }
    return jinja_calculate(run, "*", jinja_string(jinja_own_text(" ")), width).text;
}
