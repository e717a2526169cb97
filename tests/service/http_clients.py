"""Clients of the drafter's HTTP port: the official one, and plain ones for what it would never send."""

import contextlib
import http.client
import json
import socket
from pathlib import Path

import openai
import pytest
from programs import PATIENCE

HTTP = {"http": "127.0.0.1:0", "served_model_name": "demo"}
TEMPLATE = Path(__file__).parent / "chat/chat_template.jinja"


def with_template(model, folder, template):
    """Fills the folder with links to the model's files and to the template, which may be None."""
    for file in model.iterdir():
        if file.name != TEMPLATE.name:
            (folder / file.name).symlink_to(file)
    if template:
        (folder / TEMPLATE.name).symlink_to(template)
    return folder


def official(address, scheme="http", api_key="none", verify=False):
    transport = openai.DefaultHttpxClient(trust_env=False, verify=verify)
    url = f"{scheme}://{address}/v1"
    return openai.OpenAI(base_url=url, api_key=api_key, max_retries=0, timeout=PATIENCE, http_client=transport)


def exchange(service, method, path, body=None, headers=None):
    """Gives the response, with its body as `text`."""
    with contextlib.closing(http.client.HTTPConnection(service.http_address, timeout=PATIENCE)) as connection:
        connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {})
        response = connection.getresponse()
        response.text = response.read().decode()
    return response


def answer(service, path, body, status=200, headers=None):
    """Posts a body, and gives the JSON of a response with that status, or the data of its events."""
    response = exchange(service, "POST", path, body, headers)
    assert response.status == status, response.text
    is_stream = response.headers["Content-Type"].startswith("text/event-stream")
    return events(response.text) if is_stream else json.loads(response.text)


def connect(service):
    """A socket that takes little more than is read from it."""
    host, _, port = service.http_address.rpartition(":")
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
    connection.settimeout(PATIENCE)
    connection.connect((host, int(port)))
    return connection


def begin(service, **fields):
    """Asks for a completion, and gives the connection, from which nothing has been read."""
    connection = http.client.HTTPConnection(service.http_address)
    connection.sock = connect(service)
    connection.request("POST", "/v1/completions", json.dumps(fields))
    return connection


def events(text):
    *all_events, rest = text.split("\n\n")
    assert rest == ""
    found = []
    for event in all_events:
        if not event.startswith(":"):
            fields = dict(line.split(": ", 1) for line in event.split("\n"))
            found.append(fields["data"] if fields["data"] == "[DONE]" else json.loads(fields["data"]))
            assert "event" not in fields or fields["event"] == found[-1]["type"]
    return found


def assert_error(error, *words):
    assert sorted(error) == ["code", "message", "param", "type"]
    for word in words:
        assert str(word) in error["message"]
    return error


def assert_refused(action, status, *words):
    """The official client must raise for that status, with a message that holds each of the words."""
    with pytest.raises(openai.APIStatusError) as failure:
        action()
    assert failure.value.status_code == status, failure.value.body
    return assert_error(failure.value.body, *words)


def joined(chunks):
    """A chat stream's reasoning, content, calls and finish reason."""
    choices = [choice for chunk in chunks for choice in chunk.choices]
    assert choices[0].delta.role == "assistant"
    assert not any(choice.finish_reason for choice in choices[:-1])
    calls = []
    for piece in (call for choice in choices for call in choice.delta.tool_calls or []):
        if piece.id:
            calls.append(piece)
        else:
            assert piece.function.name is None
            calls[-1].function.arguments += piece.function.arguments
        assert piece.index == len(calls) - 1
    reasoning = "".join(getattr(choice.delta, "reasoning_content", "") for choice in choices)
    content = "".join(choice.delta.content or "" for choice in choices)
    return reasoning, content, _named(calls), choices[-1].finish_reason


def whole(completion):
    """The same for an answer that did not stream."""
    (choice,) = completion.choices
    message = choice.message
    reasoning = getattr(message, "reasoning_content", "")
    return reasoning, message.content or "", _named(message.tool_calls or []), choice.finish_reason


def _named(calls):
    assert len({call.id for call in calls}) == len(calls)
    return [(call.function.name, call.function.arguments) for call in calls]
