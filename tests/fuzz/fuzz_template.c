/* The input is a chat template, which is parsed and then rendered for a fixed conversation. The request alone holds the
 * mark U+E000, so unless the template can spell that itself, it must come out as data. */
#include "common/jinja/jinja.h"
#include "common/text/utf8.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

#define MARK "\xee\x80\x80"

static const char REQUEST[] =
    "{\"messages\": [{\"role\": \"system\", \"content\": \" S" MARK "\\n\"}, {\"role\": \"user\", \"content\": \"é\"},"
    "  {\"role\": \"assistant\", \"content\": \"<think>" MARK "</think>A\","
    "   \"tool_calls\": [{\"function\": {\"name\": \"f\", \"arguments\": {\"" MARK "\": [1, -2.5, null, true]}}}]}],"
    " \"tools\": [{\"function\": {\"name\": \"f\", \"description\": \"" MARK "\"}}], \"add_generation_prompt\": true}";

static void check_output(const ts_jinja_output *output, bool can_spell_mark) {
    REQUIRE(ts_utf8_valid_bytes(output->text, output->bytes) == output->bytes);
    for (size_t at = 0; !can_spell_mark && at + strlen(MARK) <= output->bytes; at++) {
        REQUIRE(output->from_data[at] || memcmp(output->text + at, MARK, strlen(MARK)) != 0);
    }
}

static void check_failure(ts_status status) {
    const char *message = ts_error_message();
    REQUIRE(status == TS_INVALID || status == TS_UNSUPPORTED);
    REQUIRE(strncmp(message, "line ", 5) == 0 && strchr(message, '\n') == NULL);
    REQUIRE(ts_utf8_valid_bytes(message, strlen(message)) == strlen(message));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static json_t *request;
    request = request != NULL ? request : json_loads(REQUEST, 0, NULL);
    REQUIRE(request != NULL);
    ts_jinja *template;
    ts_jinja_output output = {0};
    ts_status status = ts_jinja_parse((const char *)data, size, &template);
    if (status == TS_OK) {
        ts_jinja_input input = {.data = request, .limits = {.steps = 20000, .bytes = 1 << 20}};
        status = ts_jinja_render(template, &input, &output);
    }
    ts_jinja_destroy(template);
    if (status == TS_OK) {
        fuzz_accepted++;
        check_output(&output, memmem(data, size, MARK, strlen(MARK)) || memmem(data, size, "000", 3));
    } else {
        check_failure(status);
    }
    ts_jinja_output_free(&output);
    return 0;
}
