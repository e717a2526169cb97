"""Clients that have no proto files list, describe and call both services."""

import contextlib
import json
import queue
import shutil
import subprocess

import pytest
from clients import DrafterClient, assert_fails, connect
from google.protobuf import descriptor_pool, message_factory
from grpc import StatusCode
from grpc_reflection.v1alpha import reflection_pb2
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from guards import TOKEN, Secrets
from programs import PATIENCE
from waiting import wait_until

STANDARD = ["grpc.health.v1.Health", "grpc.reflection.v1.ServerReflection", "grpc.reflection.v1alpha.ServerReflection"]
Request = reflection_pb2.ServerReflectionRequest


@pytest.fixture(scope="module")
def services(start_shared, tiny_pair):
    verifier = start_shared("verifier", model=tiny_pair.target)
    return {"Verifier": verifier, "Drafter": start_shared("drafter", model=tiny_pair.target, verifier=verifier.address)}


def reflect(channel, requests, version="v1"):
    method = f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
    call = channel.stream_stream(method, Request.SerializeToString, reflection_pb2.ServerReflectionResponse.FromString)
    return call(iter(requests), timeout=PATIENCE)


@pytest.mark.parametrize("own", ["Verifier", "Drafter"])
def test_every_listed_service_is_described(services, own):
    with connect(services[own].address) as channel:
        database = ProtoReflectionDescriptorDatabase(channel)
        assert database.get_services() == [*STANDARD, f"treespec.v1.{own}"]
        pool = descriptor_pool.DescriptorPool(database)
        assert all(pool.FindServiceByName(name).methods for name in database.get_services())


def test_a_call_made_from_the_descriptors_gives_the_same_text(services):
    address = services["Drafter"].address
    with connect(address) as channel:
        pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
        method = pool.FindServiceByName("treespec.v1.Drafter").methods_by_name["Generate"]
        request, response = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
        call = channel.unary_stream("/treespec.v1.Drafter/Generate", request.SerializeToString, response.FromString)
        text = "".join(message.text for message in call(request(text="héllo", max_tokens=8), timeout=PATIENCE))
    assert text and text == DrafterClient(address).generate("héllo", max_tokens=8).text


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_one_stream_answers_each_request_in_order(services, version):
    symbols = ["Drafter", "Drafter.Generate", "GenerateRequest.max_tokens", "GenerateRequest.prompt", "FinishReason"]
    found = [Request(file_containing_symbol=f"treespec.v1.{name}") for name in symbols]
    found.append(Request(host="here", file_by_filename="treespec/v1/drafter.proto"))
    missing = [Request(file_containing_symbol=name) for name in ("", "treespec.v1.", "treespec.v1.Drafter.", "é" * 999)]
    missing += [Request(file_by_filename="no.proto"), Request(all_extension_numbers_of_type="no.Type")]
    missing.append(Request(file_containing_extension={"containing_type": "treespec.v1.Sampling"}))
    requests = [*missing, Request(), Request(all_extension_numbers_of_type="treespec.v1.Sampling"), *found]
    with connect(services["Drafter"].address) as channel:
        answers = list(reflect(channel, requests, version))
    assert [answer.original_request for answer in answers] == requests
    codes = [StatusCode.NOT_FOUND] * len(missing) + [StatusCode.INVALID_ARGUMENT] + [StatusCode.OK] * (1 + len(found))
    assert [answer.error_response.error_code for answer in answers] == [code.value[0] for code in codes]
    assert answers[len(missing) + 1].all_extension_numbers_response.base_type_name == "treespec.v1.Sampling"
    for answer in answers[-len(found) :]:
        own, imported = answer.file_descriptor_response.file_descriptor_proto
        assert b"drafter.proto" in own[:40] and b"common.proto" in imported[:40]


def test_streams_are_bounded_and_hold_up_no_exit(start, tiny_pair):
    verifier, nothing = start("verifier", model=tiny_pair.target), queue.SimpleQueue()

    def ask_and_stay():
        yield Request(list_services="")
        nothing.get()

    def is_served():
        with contextlib.suppress(Exception):
            return next(reflect(channel, [Request(list_services="")])).list_services_response.service

    with connect(verifier.address) as channel, contextlib.ExitStack() as cleanup:
        held = [reflect(channel, ask_and_stay()) for _ in range(64)]
        for call in held:
            cleanup.callback(nothing.put, None)
            assert next(call).list_services_response.service
        assert_fails(lambda: next(reflect(channel, [Request()])), StatusCode.RESOURCE_EXHAUSTED, "64 reflection")
        held.pop().cancel()
        wait_until(is_served)
        verifier.stop()
        assert_fails(lambda: next(held[0]), StatusCode.UNAVAILABLE, "shutting down")


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not on the PATH")
def test_grpcurl_lists_describes_and_calls_both_through_tls(start, services, tiny_pair, tmp_path):
    secrets = Secrets.write(tmp_path)
    verifier = start("verifier", model=tiny_pair.target, **secrets.server)
    drafter = start("drafter", model=tiny_pair.target, verifier=verifier.address, **secrets.server, **secrets.link)

    def grpcurl(*words):
        command = ["grpcurl", "-cacert", secrets.ca, "-H", f"authorization: Bearer {TOKEN}", *words]
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=True).stdout

    def call(service, method, *requests):
        output = grpcurl("-d", " ".join(map(json.dumps, requests)), service.address, method)
        return json.loads("[" + output.replace("\n}\n{", "},{") + "]")

    for own, service in ("Verifier", verifier), ("Drafter", drafter):
        assert grpcurl(service.address, "list").split() == [*STANDARD, f"treespec.v1.{own}"]
        assert f"service {own}" in grpcurl(service.address, "describe")
        assert call(service, "grpc.health.v1.Health/Check", {}) == [{"status": "SERVING"}]
    assert "string text = 1;" in grpcurl(drafter.address, "describe", "treespec.v1.GenerateRequest")
    (answer,) = call(verifier, "treespec.v1.Verifier/Verify", {"hello": {"protocol_version": 1}})
    assert answer["welcome"]["protocolVersion"] == 1
    messages = call(drafter, "treespec.v1.Drafter/Generate", {"text": "hello", "max_tokens": 8})
    tokens = [token for message in messages for token in message.get("tokenIds", [])]
    assert tokens == DrafterClient(services["Drafter"].address).generate("hello", max_tokens=8).tokens
