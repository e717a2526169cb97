"""Where a model's folder keeps its template."""

import json

import pytest
from chat_models import tool, user, write_model


@pytest.fixture
def folder(tmp_path):
    write_model(tmp_path, "")
    (tmp_path / "chat_template.jinja").unlink()
    return tmp_path


def configure(folder, **fields):
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def test_the_files_in_their_order_of_precedence(ask, folder):
    configure(folder, chat_template=None)
    assert ask(model=folder, messages=[user("Q")])["status"] == "not found"
    configure(folder, chat_template="config")
    assert ask(model=folder, messages=[user("Q")])["text"] == "config"
    (folder / "chat_template.json").write_text('{"chat_template": "json"}')
    assert ask(model=folder, messages=[user("Q")])["text"] == "json"
    (folder / "chat_template.jinja").symlink_to("blob")
    for encoding in "utf-8", "utf-16-le", "utf-16-be":
        (folder / "blob").write_bytes("\ufeff{% if true %}\r\njinja\r\n{% endif %}\r\n".encode(encoding))
        assert ask(model=folder, messages=[user("Q")])["text"] == "jinja\n"


def test_requests_with_tools_get_the_template_for_tools(ask, folder):
    sources = {"tool_use": "{{ tools[0].function.name }}", "default": "plain", "rag": "{% broken"}
    configure(folder, chat_template=[{"name": name, "template": source} for name, source in sources.items()])
    assert ask(model=folder, messages=[user("Q")], tools=[])["text"] == "plain"
    assert ask(model=folder, messages=[user("Q")], tools=[tool("f")])["text"] == "f"
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text(sources["tool_use"] + "!")
    assert ask(model=folder, messages=[user("Q")], tools=[tool("f")])["text"] == "f!"


def test_named_tokens_in_all_their_forms(ask, folder):
    source = "{{ bos_token }}{{ eos_token }}{{ pad_token }}{{ unk_token }}"
    configure(folder, chat_template=source, bos_token={"content": "<|bos|>"}, unk_token=None)
    (folder / "special_tokens_map.json").write_text('{"pad_token": "<think>", "eos_token": "other"}')
    reply = ask(model=folder, messages=[user("Q")])
    assert (reply["text"], len(reply["ids"])) == ("<|bos|><|eos|><think>", 3)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("chat_template.jinja", b"\n{% import 'a' as b %}", "line 2: the statement 'import'"),
        ("chat_template.jinja", b"\n\n\xff", "line 3: the template is not valid UTF-8"),
        ("chat_template.json", b'{"chat_template": ', "truncated JSON"),
        ("chat_template.json", b'{"chat_template": []}', 'one named "default"'),
    ],
)
def test_a_broken_template_opens_and_then_explains_itself(ask, folder, name, content, cause):
    (folder / name).write_bytes(content)
    reply = ask(model=folder, messages=[user("Q")])
    assert reply["status"] == "unsupported"
    assert reply["error"].startswith("the model's chat template cannot be used: ") and cause in reply["error"]
