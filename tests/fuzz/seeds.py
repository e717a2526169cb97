"""Writes sound inputs for each fuzz target to start from: python -m tests.fuzz.seeds STUBS_DIR OUT_DIR"""

import base64
import itertools
import json
import shutil
import struct
import sys
from pathlib import Path

import numpy as np

from refs import kdtr


def packed(values, dtype="<i4"):
    return np.array(list(values), dtype).tobytes()


def tree_messages():
    from treespec.v1.verifier_pb2 import VerifyRequest

    def trees(*all_parents):
        return {
            "sequence_ids": packed(range(1, len(all_parents) + 1), "<u8"),
            "rounds": packed(range(len(all_parents))),
            "offsets": packed(itertools.accumulate(map(len, all_parents), initial=0)),
            "tokens": packed(node for parents in all_parents for node in range(len(parents))),
            "parents": packed(itertools.chain(*all_parents)),
        }

    root, chain, fan, bush = [-1], [-1, 0, 1, 2], [-1, 0, 0, 0, 0], [-1, 0, 0, 1, 1, 2, 3, 3]
    largest = [(node - 1) // 3 for node in range(1024)]
    for batch in ([root], [chain], [fan], [bush], [chain, root, bush, fan], [root] * 20, [largest]):
        yield VerifyRequest(trees=trees(*batch)).SerializeToString()
    model = {"vocab_size": 2000, "hidden_size": 64, "num_layers": 4, "fingerprint": "0f"}
    sampling = {"temperature": 0.6, "seed": 7, "top_k": 5, "top_p": 0.9, "min_p": 0.1, "top_logprobs": 3}
    sampling |= {"repetition_penalty": 1.1, "presence_penalty": 0.5, "frequency_penalty": -0.5}
    sampling["logit_bias"] = [{"token_id": 3, "bias": -100}, {"token_id": 4, "bias": 2.5}]
    for request in (
        {"hello": {"protocol_version": 1, "model": model, "tap_layers": [0, 3], "projection_fingerprint": "é"}},
        {"prefill": {"sequence_id": 1, "tokens": packed([5, 6, 7]), "sampling": sampling, "features_from": 2}},
        {"prefill": {"sequence_id": 2, "tokens": packed([1999]), "reserve_tokens": 64, "want_logits": True}},
        {"release": {"sequence_ids": [1, 2**64 - 1]}},
    ):
        yield VerifyRequest(**request).SerializeToString()


def safetensors_files():
    def file(tensors, metadata=None, **spelling):
        header, size = {"__metadata__": metadata} if metadata else {}, 0
        for name, dtype, element_bytes, shape in tensors:
            end = size + element_bytes * int(np.prod(shape))
            header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [size, end]}
            size = end
        text = json.dumps(header, **spelling).encode()
        text += b" " * (-len(text) % 8)
        return struct.pack("<Q", len(text)) + text + bytes(size)

    sizes = {"F32": 4, "BF16": 2, "F16": 2, "I32": 4, "I64": 8, "U8": 1, "F8_E4M3": 1}
    for spelling in ({"separators": (",", ":")}, {"sort_keys": True}):
        yield file([], **spelling)
        yield file([("a", "F32", 4, [2, 3])], {"format": "pt", "b": ""}, **spelling)
        yield file([("a", "U8", 1, []), ("b", "I64", 8, [0, 2**40]), ("c", "F16", 2, [1] * 8)], **spelling)
        yield file([(dtype.lower(), dtype, size, [2]) for dtype, size in sizes.items()], **spelling)
        yield file([('é"\n', "BF16", 2, [1.0])], **spelling)


def http_bodies():
    settings = {"model": "demo", "max_tokens": 32.0, "temperature": 0.7, "top_p": 0.9, "top_k": -1, "min_p": 0.1}
    settings |= {"repetition_penalty": 1.1, "presence_penalty": 1, "frequency_penalty": -1, "logit_bias": {"5": -100}}
    settings |= {"stop": ["\n", "é"], "stop_token_ids": [7], "ignore_eos": True, "budget": 7, "seed": 2**64 - 1}
    form = {"stream": True, "stream_options": {"include_usage": True}, "return_token_ids": True, "seed": -1.0}
    neutral = {"n": 1, "response_format": {"type": "text"}, "user": "me", "audio": None, "max_completion_tokens": 5}
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": '{"x": 1}'}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "hi<|im_end|>"}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "2"},
    ]
    tool = {"type": "function", "function": {"name": "f", "strict": False, "parameters": {"type": "object"}}}
    tools = {"tools": [tool], "tool_choice": "auto", "parallel_tool_calls": True}
    for prompt in (
        {"prompt": "a<think>", "parse_special": True, "logprobs": 2},
        {"prompt": [[1, 2.0]]},
        {"messages": messages[:1], "logprobs": True, "top_logprobs": 2, "chat_template_kwargs": {"thinking": True}},
        {"messages": messages, **tools},
    ):
        for mark, rest in (("", settings), ("\ufeff", form), ("", neutral)):
            yield (mark + json.dumps(prompt | rest, ensure_ascii=False)).encode()
    yield from (json.dumps(body | form).encode() for body in agent_bodies() for form in ({}, {"stream": True}))
    yield from (
        json.dumps(body).encode() for body in ({"prompt": "a\ud83d", "return_token_strs": True}, {"tokens": [1, 228]})
    )


def agent_bodies():
    schema = {
        "type": "object",
        "properties": {"x": {"anyOf": [{"$ref": "#/$defs/a"}]}},
        "$defs": {"a": {"enum": ["b"]}},
    }
    properties = {
        "s": {"type": ["string", "null"], "maxLength": 3, "enum": ["a"]},
        "n": {"type": "array", "items": schema["properties"]["x"]},
    }
    strict = {
        "name": "f",
        "strict": True,
        "parameters": schema | {"properties": schema["properties"] | properties, "required": ["s"]},
    }
    for question in ("a", "ab"):
        chat = {"messages": [{"role": "user", "content": question}], "tools": [{"function": strict}]}
        yield chat | {"tool_choice": {"type": "allowed_tools", "mode": "required", "tools": [{"name": "f"}]}}
        yield chat | {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
    yield {
        "prompt": "a",
        "guided_json": json.dumps(schema),
        "prediction": {"content": [{"text": "b"}]},
        "min_tokens": 1,
    }
    yield {"prompt": "ab", "structured_outputs": {"regex": "a+"}, "echo": True, "logprobs": 1, "max_tokens": 0}
    yield {"prompt": ["a", [1, 2]], "n": 2, "echo": True, "cache_salt": "s"}
    yield {"messages": [{"role": "assistant", "content": "a", "partial": True}], "reasoning_effort": "low", "n": 2}
    items = [
        {"role": "developer", "content": [{"type": "input_text", "text": "hi"}]},
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "so"}]},
        {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": "2"},
    ]
    tools = {"tools": [{"type": "function", "name": "f", "parameters": schema}], "parallel_tool_calls": False}
    yield {"input": items, "instructions": "Be brief.", "reasoning": {"effort": "high"}, "max_output_tokens": 9} | tools
    blocks = [{"type": "thinking", "thinking": "so"}, {"type": "tool_use", "id": "a", "name": "f", "input": {"x": 1}}]
    results = [
        {"type": "tool_result", "tool_use_id": "a", "is_error": True, "content": "2"},
        {"type": "text", "text": "b"},
    ]
    turns = [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]
    tools = {"tools": [{"name": "f", "input_schema": schema}], "tool_choice": {"type": "auto"}}
    yield {"messages": turns, "system": "Be brief.", "thinking": {"type": "adaptive"}, "stop_sequences": ["a"]} | tools


def replies():
    """The first byte chooses the format, and bytes from 1 to 9 stand for the markers."""
    yield b'0so\x02A\x03\x05functions.f:0\x06{"s": "x"}\x07\x04'
    yield b'1\x01so\x02\n\nA\n\x08\n{"name": "f", "arguments": {"s": "}"}}\n\x09'
    yield b'1\x08{"arguments": "{}", "name": "g"}\x09'
    yield b"2\x08\n<function=f>\n<parameter=s>\n\xc3\xa9<\n</parameter>\n<parameter=n>\n[1]\n</function>\n\x09"
    yield b'3{"name": "f", "parameters": {"n": 1}}; {"name": "g", "parameters": {}}'


def kdtr_files():
    yield kdtr.dumps({})
    yield kdtr.dumps({"a": np.zeros((), "<f4")})
    yield kdtr.dumps({"a": np.zeros((0, 2**40), "u1"), "b": np.zeros((1,) * 8, "<i8"), "é": np.arange(3, dtype="<i4")})
    yield kdtr.dumps({f"t{code}": np.zeros((2, 3), dtype) for code, dtype in enumerate(kdtr.DTYPES)})


def json_tokenizers():
    vocab = {token: i for i, token in enumerate(["<s>", *"theaĠĊ1<>Ã©", "th", "the", "Ġt", "aa", "aaaa", "Ã©"])}
    pairs = [["t", "h"], ["th", "e"], ["Ġ", "t"], ["a", "a"], ["aa", "aa"], ["Ã", "©"]]
    added = [{"id": 0, "content": "<s>", "special": True}, {"id": 20, "content": "<think>", "rstrip": True}]
    added.append({"id": vocab["the"], "content": "the", "single_word": True, "lstrip": True, "normalized": False})
    plain = {"model": {"vocab": vocab, "merges": [" ".join(pair) for pair in pairs]}, "added_tokens": added}
    yield plain | {"pre_tokenizer": {"type": "ByteLevel"}, "decoder": {"type": "ByteLevel"}}
    regex = r"(?i:'s)|[^\r\n\p{L}]?\p{L}+|\p{N}{1,3}|\p{Han}|\s+(?!\S)"
    steps = [{"type": "Split", "pattern": pattern} for pattern in ({"Regex": regex}, {"String": "."})]
    steps += [{"type": "Digits", "individual_digits": True}, {"type": "ByteLevel", "use_regex": False}]
    single = [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]
    yield plain | {
        "model": {"type": "BPE", "vocab": vocab, "merges": pairs, "ignore_merges": True},
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "post_processor": {"type": "TemplateProcessing", "single": single, "special_tokens": {"<s>": {"ids": [0]}}},
    }


def tokenizer_inputs():
    """fuzz_tokenizer.c gives the layout."""
    texts = [
        "The quick brown fox isn't THERE'S 12345.678\r\n\n\t  def f(x): return x",
        "你好，世界。한국어 ひらがな Привет ǅʰe\u0301 \u180e\u00a0\u2003\u3000\u0085\x1c\x00 👩‍👩‍👧 ½",
        "<|im_user|>the<|im_end|><think>[EOS]</think><|reserved_token_3845|><|im_",
        "a" * 70 + " " * 70,
    ]
    yield from (text.encode() for text in texts)

    def lines(tokens, first, ending="\n"):
        return "".join(f"{base64.b64encode(token).decode()} {first + i}{ending}" for i, token in enumerate(tokens))

    merged = [b"th", b"the", b" t", b"aa", b"aaaa", b"  ", "你".encode()[:2], "你好".encode()]
    added = {"264": {"content": "[EOS]", "special": True}, "265": {"content": "<think>", "special": False}}
    added["519"] = {"content": "<|im_end|>", "special": True}
    configs = [{}, {"eos_token": "[EOS]", "added_tokens_decoder": added}]
    configs.append({"eos_token": {"content": "<|im_end|>"}, "added_tokens_decoder": added})
    short = "*" + lines(merged, 256)
    whole = "\ufeff" + lines([bytes([byte]) for byte in range(256)] + merged, 0, "\r\n") + "\n"
    for text, config, ranks in zip(texts, itertools.cycle(configs), (short, short, short, whole)):
        yield "\n====\n".join((text, json.dumps(config), ranks)).encode()
    config = {"add_bos_token": True, "bos_token": "<s>", "added_tokens_decoder": {"21": {"content": "[EOS]"}}}
    for text, tokenizer in itertools.product(texts, json_tokenizers()):
        yield "\n====\n".join((text, json.dumps(config), json.dumps(tokenizer, ensure_ascii=False))).encode()


def templates():
    """fuzz_template.c gives the variables."""
    each_message = [
        "{{ '<|' + m.role + '|>\\n' ~ m['content'] | trim }}{{ loop.index0 if not loop.last else loop.previtem }}",
        "{% if m.tool_calls is defined %}{{ m.tool_calls[0] | tojson(indent=2) }}{% elif 1 %}{% continue %}{% endif %}",
        "{{ m.content.split('</think>')[-1].lstrip('\\x20')[::-1].title().replace('a', \"b\") }}{% break %}",
        "{% for k, v in m | dictsort if k not in ['a'] %}{{ '{}={0}'.format(v) | indent(2) }}{% else %}-{% endfor %}",
    ]
    others = [
        "a\r\n  {#- b +#}\n{{- (1 + 2.5e3 * -3) // 4 % 5 ** 2 <= '7' | int < 8, {'a': (none,)}, 'b' * 2 -}} é",
        "{% macro f(n, s='') %}{{ f(n - 1, s=s ~ n) if n > 0 else s }}{% endmacro %}{{ f(3) | float | abs }}",
        "{% set ns = namespace(a=[]) %}{% set ns.a = ns.a + range(9, 1, -2) | list %}{{ ns.a[1:] | sum }}",
        "{% set a | upper %}{{ tools }}{% endset %}{% filter lower %}{{ a.splitlines() | first }}{% endfilter %}",
        "{{ messages | selectattr('role', 'ne', 'user') | map(attribute='content') | unique | sort | join(',') }}",
        "{{ tools[0].get('x') | default(strftime_now('%d %b'), true) or raise_exception('no') }}",
        "{{ tools | tojson(true, separators=(',', ':'), sort_keys=true) }}{{ tools.0.items() | reverse | max }}",
    ]
    yield from (("{% for m in messages %}" + body + "{% endfor %}").encode() for body in each_message)
    yield from (source.encode() for source in others)


def grammars():
    from treespec.v1.common_pb2 import Grammar

    schema = {"properties": {"a\n": {"enum": [0.1, 2**53, None]}}, "maximum": 2**70, "x-guidance": {"lenient": True}}
    for fields in (
        {"json_object": True, "reasoning": {"close_token_id": 5, "open_token_id": 4, "call_token_id": 0}},
        {"json_schema": json.dumps(schema, indent=1)},
        {"json_schema": "true"},
        {"regex": "a/\\/[\\\\\n]é+\\d"},
        {"choices": {"texts": ["", 'a"\\\n\x00\x7f', "你好"]}},
        {"lark": 'start: "a" <[3]>\n'},
    ):
        yield Grammar(**fields).SerializeToString()


def main(stubs, out):
    sys.path.insert(0, stubs)
    targets = {
        "tree_message": tree_messages,
        "grammar": grammars,
        "safetensors": safetensors_files,
        "http_request": http_bodies,
        "reply": replies,
        "kdtr": kdtr_files,
        "template": templates,
        "tokenizer": tokenizer_inputs,
    }
    for target, inputs in targets.items():
        folder = Path(out, target)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for number, data in enumerate(inputs()):
            (folder / f"{number:02}").write_bytes(data)


if __name__ == "__main__":
    main(*sys.argv[1:])
