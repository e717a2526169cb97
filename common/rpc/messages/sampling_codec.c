#include "common/rpc/messages/sampling_codec.h"

#include <grpc/support/alloc.h>

Treespec__V1__Sampling *ts_sampling_to_wire(const ts_sampling *sampling) {
    size_t count = sampling->bias_count;
    Treespec__V1__Sampling *wire =
        gpr_malloc(sizeof *wire + count * (sizeof(Treespec__V1__LogitBias) + sizeof(Treespec__V1__LogitBias *)));
    treespec__v1__sampling__init(wire);
    wire->temperature = sampling->temperature;
    wire->seed = sampling->seed;
    wire->top_k = sampling->top_k;
    wire->top_p = sampling->top_p;
    wire->min_p = sampling->min_p;
    wire->repetition_penalty = sampling->repetition_penalty;
    wire->presence_penalty = sampling->presence_penalty;
    wire->frequency_penalty = sampling->frequency_penalty;
    wire->top_logprobs = sampling->top_logprobs;
    Treespec__V1__LogitBias *biases = (Treespec__V1__LogitBias *)(wire + 1);
    wire->logit_bias = (Treespec__V1__LogitBias **)(biases + count);
    wire->n_logit_bias = count;
    for (size_t i = 0; i < count; i++) {
        treespec__v1__logit_bias__init(&biases[i]);
        biases[i].token_id = sampling->biases[i].token;
        biases[i].bias = sampling->biases[i].bias;
        wire->logit_bias[i] = &biases[i];
    }
    return wire;
}

ts_sampling ts_sampling_read(ts_packet *packet, const Treespec__V1__Sampling *wire) {
    if (wire == NULL) {
        return (ts_sampling){0};
    }
    ts_logit_bias *biases = ts_packet_alloc(packet, wire->n_logit_bias * sizeof *biases);
    for (size_t i = 0; i < wire->n_logit_bias; i++) {
        biases[i] = (ts_logit_bias){wire->logit_bias[i]->token_id, wire->logit_bias[i]->bias};
    }
    return (ts_sampling){.seed = wire->seed,
                         .temperature = wire->temperature,
                         .top_k = wire->top_k,
                         .top_p = wire->top_p,
                         .min_p = wire->min_p,
                         .repetition_penalty = wire->repetition_penalty,
                         .presence_penalty = wire->presence_penalty,
                         .frequency_penalty = wire->frequency_penalty,
                         .top_logprobs = wire->top_logprobs,
                         .biases = biases,
                         .bias_count = wire->n_logit_bias};
}
