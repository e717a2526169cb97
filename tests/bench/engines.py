"""treespec and vLLM behind one call, which sends requests and says when each of their tokens came.

Both sample at temperature 1, since random weights would soon repeat themselves if greedy. treespec is called over HTTP,
through both services, and vLLM from inside its own front process.
"""

import contextlib
import itertools
import json
import os
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from stage import Service


@dataclass
class Request:
    prompt: list[int]
    max_tokens: int


@dataclass
class Timeline:
    sent: float = field(default_factory=time.perf_counter)
    tokens: list[float] = field(default_factory=list)

    @property
    def first_token_seconds(self):
        return self.tokens[0] - self.sent

    @property
    def worst_gap_seconds(self):
        return max(later - earlier for earlier, later in itertools.pairwise(self.tokens))


class Treespec(contextlib.ExitStack):
    def __init__(self, model, cache_tokens):
        super().__init__()
        words = ["--model", model, "--drafter=none", "--weights=random", "--cache-tokens", cache_tokens]
        with contextlib.ExitStack() as starting:
            verifier = starting.enter_context(Service("verifier", *words))
            drafter = Service("drafter", *words, "--verifier", verifier.address, "--http=127.0.0.1:0")
            self._url = f"http://{starting.enter_context(drafter).announced('http on')}/v1/completions"
            self.enter_context(starting.pop_all())

    def _stream(self, request, began):
        fields = {"temperature": 1, "ignore_eos": True, "return_token_ids": True, "stream": True}
        body = json.dumps(vars(request) | fields).encode()
        timeline = Timeline()
        events = []  # They are parsed afterwards, so that a crowd's threads keep up.
        try:
            with urllib.request.urlopen(urllib.request.Request(self._url, body)) as reply:
                for line in reply:
                    if line.startswith(b"data: {"):
                        events.append((time.perf_counter(), line))
                        began.set()
        finally:
            began.set()
        return timeline, events

    def run(self, requests, neighbour=None):
        """A neighbour's timeline comes first, and the others are sent when it has had a token."""
        with ThreadPoolExecutor(len(requests) + 1) as threads:
            began = threading.Event()
            streams = [threads.submit(self._stream, neighbour, began)] if neighbour else []
            if neighbour:
                began.wait()
            streams += [threads.submit(self._stream, request, began) for request in requests]
        for timeline, events in (stream.result() for stream in streams):
            for moment, line in events:
                timeline.tokens += [moment] * len(json.loads(line.removeprefix(b"data: "))["choices"][0]["token_ids"])
        return [stream.result()[0] for stream in streams]


def vary_the_routing(model):
    """vLLM's random weights are so small that every token would go to the same experts."""
    for name, weights in model.named_parameters():
        if name.endswith("embed_tokens.weight"):
            weights.data.normal_(std=10)
        elif name.endswith("mlp.gate.weight"):
            weights.data.normal_(std=0.01)
        elif name.endswith(("norm.weight", "e_score_correction_bias")):
            weights.data.fill_(name.endswith("weight"))


def token_bytes(config):
    """As if every layer attended, which leaves a recurrent model the room for its states."""
    config = config.get("text_config", config)
    latent = config.get("kv_lora_rank")
    width = latent + config["qk_rope_head_dim"] if latent else 2 * config["num_key_value_heads"] * config["head_dim"]
    return 2 * width * config["num_hidden_layers"]


class Vllm(contextlib.ExitStack):
    # It stays on loopback, reports to nobody, and does without the packages that compile kernels as they run.
    ENVIRONMENT = (
        "DO_NOT_TRACK=1 GLOO_SOCKET_IFNAME=lo HF_HUB_OFFLINE=1 VLLM_HOST_IP=127.0.0.1 VLLM_NO_USAGE_STATS=1 "
        "VLLM_USE_DEEP_GEMM=0 VLLM_USE_FLASHINFER_SAMPLER=0 VLLM_ALLOW_INSECURE_SERIALIZATION=1"
    )

    @classmethod
    def library(cls):
        os.environ.update(setting.split("=") for setting in cls.ENVIRONMENT.split())
        import vllm  # It reads those variables as it is imported.

        return vllm

    def __init__(self, model, cache_tokens):
        super().__init__()
        self._vllm = vllm = self.library()
        self._llm = vllm.LLM(
            str(model),
            load_format="dummy",
            skip_tokenizer_init=True,
            language_model_only=True,
            gdn_prefill_backend="triton",
            max_model_len=33_000,
            max_num_seqs=128,
            max_num_batched_tokens=8192,
            gpu_memory_utilization=0.01,  # which only a check at its start reads, as the cache's size is given
            kv_cache_memory_bytes=cache_tokens * token_bytes(json.loads((model / "config.json").read_text())),
            compilation_config={"cudagraph_capture_sizes": [1, 2, 4, 8, 16, 24, 32, 128]},
        )
        self._llm.apply_model(vary_the_routing)
        self._names = map(str, itertools.count())

    def run(self, requests, neighbour=None):
        engine = self._llm.llm_engine
        timelines = {}

        def send(request):
            sampling = self._vllm.SamplingParams(max_tokens=request.max_tokens, ignore_eos=True, detokenize=False)
            sampling.output_kind = self._vllm.sampling_params.RequestOutputKind.DELTA
            name = next(self._names)
            timelines[name] = Timeline()
            engine.add_request(name, {"prompt_token_ids": request.prompt}, sampling)

        def step():
            outputs = engine.step()
            now = time.perf_counter()
            for output in outputs:
                timelines[output.request_id].tokens += [now] * len(output.outputs[0].token_ids)
            return outputs

        if neighbour:
            send(neighbour)
            while not step():
                pass
        for request in requests:
            send(request)
        while engine.has_unfinished_requests():
            step()
        return list(timelines.values())


ENGINES = {"treespec": Treespec, "vllm": Vllm}
