#include "drafter_svc/api/http/pages.h"

#include "common/net/metrics_port.h"
#include "drafter_svc/api/http/replies.h"

static enum MHD_Result answer_health(const ts_http_visit *visit, const char *name, ts_http_error *error) {
    (void)name, (void)error;
    if (!visit->server->serving) {
        ts_error_set("the drafter has no verifier, or is shutting down");
        return ts_http_refuse(visit, (ts_http_error){.status = MHD_HTTP_SERVICE_UNAVAILABLE});
    }
    ts_json_writer json = {0};
    ts_json_put(&json, "{\"status\":\"ok\"}");
    return ts_http_send_json(visit, &json);
}

static void put_model(const ts_http_server *server, const char *name, ts_json_writer *out) {
    ts_json_put(out, "{");
    ts_json_put_string_member(out, "id", name);
    ts_json_put(out, ",\"object\":\"model\",\"created\":%lld,\"owned_by\":\"treespec\",\"max_model_len\":%d}",
                server->start_time, (int)server->context);
}

static enum MHD_Result answer_models(const ts_http_visit *visit, const char *name, ts_http_error *error) {
    (void)name, (void)error;
    ts_json_writer json = {0};
    ts_json_put(&json, "{\"object\":\"list\",\"data\":[");
    for (int i = 0; i < visit->server->model.name_count; i++) {
        ts_json_put_comma(&json);
        put_model(visit->server, visit->server->model.names[i], &json);
    }
    ts_json_put(&json, "]}");
    return ts_http_send_json(visit, &json);
}

static enum MHD_Result answer_model(const ts_http_visit *visit, const char *name, ts_http_error *error) {
    if (ts_served_model_find_name(&visit->server->model, ts_rpc_text_of(name), &name) != TS_OK) {
        *error = (ts_http_error){.status = MHD_HTTP_NOT_FOUND, .code = TS_MODEL_NOT_FOUND, .param = "model"};
        return MHD_NO;
    }
    ts_json_writer json = {0};
    put_model(visit->server, name, &json);
    return ts_http_send_json(visit, &json);
}

static enum MHD_Result answer_metrics(const ts_http_visit *visit, const char *name, ts_http_error *error) {
    (void)name;
    ts_buffer text = {0};
    if (ts_metrics_scrape(false, &text) != TS_OK) {
        ts_buffer_free(&text);
        *error = (ts_http_error){.status = MHD_HTTP_INTERNAL_SERVER_ERROR};
        return MHD_NO;
    }
    return ts_http_send(visit, TS_METRICS_CONTENT_TYPE, &text);
}

/* Probes cannot send a token. */
const ts_http_page TS_HTTP_PAGES[] = {{"/v1/models", .answer = answer_models},
                                      {"/v1/models/", .is_prefix = true, .answer = answer_model},
                                      {"/metrics", .answer = answer_metrics},
                                      {"/health", .is_public = true, .answer = answer_health},
                                      {0}};
