"""TLS and the bearer token on the gRPC and metrics ports, and in the programs that call them."""

import contextlib
import http.client
import json
import ssl

import pytest
from clients import assert_fails, connect
from grpc import StatusCode
from guards import BEARER, TOKEN, Secrets, openssl
from programs import PATIENCE, run

METHODS = {"verifier": "/treespec.v1.Verifier/Verify", "drafter": "/treespec.v1.Drafter/Generate"}
REFLECT = "/grpc.reflection.{}.ServerReflection/ServerReflectionInfo"
LIST_SERVICES = b"\x3a\x00"


@pytest.fixture(scope="module")
def secrets(tmp_path_factory):
    """As an editor on Windows would save them."""
    made = Secrets.write(tmp_path_factory.mktemp("secrets"))
    for path in made.ca, made.cert, made.key, made.token:
        path.write_bytes(b"\xef\xbb\xbf" * (path != made.ca) + path.read_bytes().replace(b"\n", b"\r\n"))
    return made


@pytest.fixture(scope="module")
def strangers(tmp_path_factory):
    return Secrets.write(tmp_path_factory.mktemp("strangers"), "DNS:localhost", token="another")


@pytest.fixture(scope="module")
def guarded(start_shared, tiny_pair, secrets):
    shared = {"model": tiny_pair.target, "metrics": "127.0.0.1:0", **secrets.server}
    verifier = start_shared("verifier", **shared)
    drafter = start_shared("drafter", verifier=verifier.address, **shared, **secrets.link)
    yield {"verifier": verifier, "drafter": drafter}
    for service in verifier, drafter:
        assert TOKEN not in service.log and "PRIVATE" not in service.log and "warning" not in service.log


@pytest.fixture(scope="module")
def plain(start_shared, tiny_pair):
    verifier = start_shared("verifier", model=tiny_pair.target)
    return start_shared("drafter", model=tiny_pair.target, verifier=verifier.address)


def generate(address, *options):
    return run("treespec", "generate", "--server", address, "--prompt=x", "--max-tokens=8", "--json", *options)


def assert_refused(ended, *words):
    assert ended.returncode != 0 and ended.stdout == "", ended
    assert TOKEN not in ended.stderr
    for word in words:
        assert str(word) in ended.stderr.splitlines()[-1]


def test_guarded_services_give_the_same_tokens(guarded, plain, secrets):
    through_guards = generate(guarded["drafter"].address, *secrets.client)
    assert through_guards.returncode == 0, through_guards.stderr
    tokens = json.loads(through_guards.stdout)["token_ids"]
    assert tokens and tokens == json.loads(generate(plain.address).stdout)["token_ids"]


@pytest.mark.parametrize("role", METHODS)
def test_only_health_needs_no_token(guarded, secrets, role):
    with secrets.connect(guarded[role].address) as channel:

        def first_answer(method, request, authorization=None):
            headers = [("authorization", authorization)] if authorization else []
            return next(channel.stream_stream(method)(iter([request]), metadata=headers, timeout=PATIENCE))

        for method in METHODS[role], REFLECT.format("v1"), REFLECT.format("v1alpha"), "/no.Such/Method":
            for offered in None, TOKEN, f"Basic {TOKEN}", "Bearer":
                assert_fails(lambda m=method, o=offered: first_answer(m, b"", o), StatusCode.UNAUTHENTICATED, "needs")
            for wrong in TOKEN[:-1], TOKEN + "x", TOKEN.lower():
                refused = lambda m=method, w=wrong: first_answer(m, b"", f"Bearer {w}")  # noqa: E731
                assert_fails(refused, StatusCode.UNAUTHENTICATED, "not this port's")
        for scheme in "Bearer ", "bearer  ":
            assert b"treespec.v1" in first_answer(REFLECT.format("v1"), LIST_SERVICES, scheme + TOKEN)
        for method in "Check", "Watch":
            assert first_answer(f"/grpc.health.v1.Health/{method}", b"") == b"\x08\x01"
    with connect(guarded[role].address) as channel:
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        assert_fails(lambda: check(b"", timeout=PATIENCE), StatusCode.UNAVAILABLE)


@pytest.mark.parametrize("role", METHODS)
def test_metrics_need_tls_and_the_token(guarded, secrets, role):
    def scrape(headers, tls=True):
        address, trust = guarded[role].metrics_address, ssl.create_default_context(cafile=secrets.ca)
        connection = http.client.HTTPSConnection(address, context=trust) if tls else http.client.HTTPConnection(address)
        with contextlib.closing(connection):
            connection.request("GET", "/metrics", headers=dict(headers))
            response = connection.getresponse()
            return response.status, b"process_start_time_seconds" in response.read()

    assert scrape(BEARER) == (200, True)
    assert scrape({}) == scrape({"Authorization": "Bearer another"}) == (401, False)
    with pytest.raises((http.client.HTTPException, ConnectionError)):
        scrape(BEARER, tls=False)


def test_generate_says_what_it_lacks(guarded, plain, secrets, strangers):
    address = guarded["drafter"].address
    assert_refused(generate(address), "needs TLS", "--tls-ca")
    assert_refused(generate(plain.address, *secrets.client), "TLS handshake", "plaintext")
    assert_refused(generate(address, *strangers.client), "TLS handshake", "not signed")
    assert_refused(generate(address, *secrets.client, "--tls-name=elsewhere"), "another name", "elsewhere")
    assert_refused(generate(address, "--tls-ca", secrets.ca), "needs a token", "--token-file")
    assert_refused(generate(address, *secrets.client, "--token-file", strangers.token), "not this port's")
    assert_refused(generate(address, "--tls-ca", secrets.token), secrets.token, "no PEM certificate")
    assert_refused(generate(address, "--tls-name=localhost"), "--tls-ca")


def test_a_drafter_says_what_it_lacks(guarded, tiny_pair, secrets):
    def start_drafter(*options):
        own = ["--model", tiny_pair.target, "--device=cpu", "--listen=127.0.0.1:0", "--verifier-wait=3"]
        return run("treespec-drafter", *own, "--verifier", guarded["verifier"].address, *options)

    assert_refused(start_drafter(), "needs TLS", "--verifier-tls-ca")
    assert_refused(start_drafter("--verifier-tls-ca", secrets.ca), "needs a token", "--verifier-token-file")


def test_a_link_checks_the_name_that_it_resolved(start, tiny_pair, strangers):
    """The certificate names localhost, and no address."""
    verifier = start("verifier", model=tiny_pair.target, **strangers.server)
    by_name = verifier.address.replace("127.0.0.1", "localhost")
    for options in {"verifier": by_name}, {"verifier": verifier.address, "verifier_tls_name": "localhost"}:
        drafter = start("drafter", model=tiny_pair.target, **options, **strangers.link)
        assert generate(drafter.address).returncode == 0
        drafter.stop()
    assert_refused(generate(verifier.address, *strangers.client), "another name")


@pytest.mark.parametrize("role", METHODS)
def test_bad_files_are_named_at_start(tiny_pair, secrets, strangers, tmp_path, role):
    def holding(content):
        (tmp_path / "file").write_bytes(content)
        return tmp_path / "file"

    def assert_never_starts(options, *words):
        own = ["--model", tiny_pair.target, "--listen=127.0.0.1:0", *["--verifier=127.0.0.1:1"] * (role == "drafter")]
        ended = run(f"treespec-{role}", *own, *options)
        assert len(ended.stderr.splitlines()) == 1
        assert_refused(ended, *words)

    def pair(cert, key):
        return "--tls-cert", cert, "--tls-key", key

    assert_never_starts(["--tls-cert", secrets.cert], "go together")
    assert_never_starts(pair(secrets.cert, strangers.key), strangers.key, "not the key of", secrets.cert)
    assert_never_starts(pair(secrets.key, secrets.cert), secrets.key, "no PEM certificate")
    assert_never_starts(pair(secrets.cert, secrets.cert), "no PEM private key")
    assert_never_starts(pair(holding(strangers.cert.read_bytes()[:300]), strangers.key), "damaged")
    openssl("pkey", "-in", strangers.key, "-aes128", "-passout", "pass:word", "-out", tmp_path / "locked")
    assert_never_starts(pair(strangers.cert, tmp_path / "locked"), "password")
    openssl("x509", "-in", strangers.cert, "-key", strangers.key, "-days", -1, "-out", tmp_path / "old")
    assert_never_starts(pair(tmp_path / "old", strangers.key), "expired")
    assert_never_starts(["--token-file", tmp_path / "missing"], tmp_path / "missing")
    assert_never_starts(["--token-file", holding(b" \r\n")], "empty")
    assert_never_starts(["--token-file", holding(f"{TOKEN}\n{TOKEN}\n".encode())], "one word")
    assert_never_starts(["--token-file", holding(TOKEN.encode("utf-16-le"))], "ASCII")  # with no mark


@pytest.mark.parametrize(
    ("guards", "lacks"),
    [([], ["no TLS", "no token"]), (["token_file"], ["no TLS"]), (["tls_cert", "tls_key"], ["no token"])],
)
def test_an_unguarded_port_beyond_loopback_gets_one_warning(secrets, tmp_path, guards, lacks):
    """The model is no model, so the port is bound but never serves."""
    options = [f"--{name.replace('_', '-')}={secrets.server[name]}" for name in guards]
    ended = run("treespec-verifier", "--model", tmp_path, "--device=cpu", "--listen=0.0.0.0:0", *options)
    (warning,) = (line for line in ended.stderr.splitlines() if "warning:" in line)
    assert [words for words in ("no TLS", "no token") if words in warning] == lacks
