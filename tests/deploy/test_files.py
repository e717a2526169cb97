"""The Dockerfile, the compose files and the manifests: their own tools accept them, and they fit the programs."""

import json
import os
import re

import pytest
from programs import run
from workloads import COMPOSE_FILES, DEPLOYMENTS, ROOT, compose_config, manifests, stages, workloads

SERVICES = ["verifier", "drafter"]


def options_of(*command):
    done = run(*command, "--help")
    assert done.returncode == 0, done.stderr
    return set(re.findall(r"^  (--[\w-]+)", done.stdout, re.MULTILINE))


def test_images_have_pinned_bases_and_only_scripts_for_steps():
    for stage in stages().values():
        assert re.search(r":\d+\.\d+", stage.base)
        for script, *arguments in stage.steps:
            assert os.access(ROOT / script.removeprefix("/src/"), os.X_OK)
            assert all(argument.isalnum() for argument in arguments)
    for target in "cpu", "cuda", "proxy":
        assert stages()[target].steps
        assert int(stages()[target].user) > 0


def test_the_images_own_command_has_real_options():
    command = stages()["cpu"].command
    assert {word for word in command if word.startswith("--")} <= options_of(*command[:2])


def test_no_file_escapes_these_tests():
    files = {str(path.relative_to(ROOT)) for path in [ROOT / "compose.yaml", *ROOT.glob("deploy/compose*")]}
    assert files == {name for names in COMPOSE_FILES.values() for name in names}
    assert {path.name for path in (ROOT / "deploy/kubernetes").iterdir()} == {"base", *COMPOSE_FILES}


@pytest.mark.parametrize("deployment", DEPLOYMENTS)
def test_every_variable_is_an_option_and_a_stop_leaves_time_to_drain(deployment):
    """A program passes over a variable that it does not know, so a misspelt one would go unnoticed."""
    loads = workloads(deployment)
    known = {name: options_of(*loads[name].command) for name in SERVICES}
    given = {
        name: {
            variable.replace("TREESPEC_", "--").replace("_", "-").lower()
            for variable in loads[name].environment
            if variable.startswith("TREESPEC_")
        }
        for name in SERVICES
    }
    shared = given["verifier"] & given["drafter"]
    assert "--model" in shared
    assert shared <= known["verifier"] | known["drafter"]
    for name in SERVICES:
        assert given[name] - shared <= known[name]
    for workload in loads.values():
        assert workload.stop_seconds > int(loads["drafter"].environment["TREESPEC_DRAIN_SECONDS"])


@pytest.mark.parametrize("variant", COMPOSE_FILES)
def test_compose_publishes_only_the_proxy_and_on_loopback(variant):
    services = compose_config(variant)["services"]
    published = [
        (name, port["host_ip"], port["published"], port["target"])
        for name, service in services.items()
        for port in service.get("ports", [])
    ]
    assert published == [("proxy", "127.0.0.1", "50051", 50051), ("proxy", "127.0.0.1", "8000", 8000)]
    assert not any("container_name" in service for service in services.values())  # it would forbid --scale


def test_compose_gives_kimi_one_gpu_to_draft_and_seven_to_verify():
    services = compose_config("kimi")["services"]
    verifier, drafter = (services[name]["environment"]["CUDA_VISIBLE_DEVICES"].split(",") for name in SERVICES)
    assert (len(verifier), len(drafter), len({*verifier, *drafter})) == (7, 1, 8)
    assert services["verifier"]["environment"]["TREESPEC_RANKS"] == "7"
    assert int(services["verifier"]["shm_size"]) >= 2**30
    for name in SERVICES:
        assert services[name]["build"]["target"] == "cuda"
        assert services[name]["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]


def test_compose_takes_another_model_and_a_folder_for_its_files():
    services = compose_config("demo", MODEL="/models/mine", DRAFTER="lookup", MODELS="/srv/models")["services"]
    for name in SERVICES:
        environment, (volume,) = services[name]["environment"], services[name]["volumes"]
        assert (environment["TREESPEC_MODEL"], environment["TREESPEC_DRAFTER"]) == ("/models/mine", "lookup")
        assert (volume["type"], volume["source"]) == ("bind", "/srv/models")
        assert volume["target"] == stages()["cpu"].environment["HF_HOME"]


def test_manifests_follow_the_schemas():
    kubernetes_validate = pytest.importorskip("kubernetes_validate")
    objects = {json.dumps(item) for variant in COMPOSE_FILES for item in manifests(variant).values()}
    assert objects
    for item in objects:
        kubernetes_validate.validate(json.loads(item), "1.34", strict=True)


@pytest.mark.parametrize("variant", COMPOSE_FILES)
def test_pods_probe_the_ports_that_they_open_and_have_time_to_load(variant):
    objects, loads = manifests(variant), workloads(f"kubernetes {variant}")
    for name in SERVICES:
        deployment, environment = objects["Deployment", name]["spec"], loads[name].environment
        pod = deployment["template"]["spec"]
        (container,) = pod["containers"]
        assert pod["enableServiceLinks"] is False

        options = {"grpc": "TREESPEC_LISTEN", "http": "TREESPEC_HTTP", "metrics": "TREESPEC_METRICS"}
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        assert all(environment[options[kind]] == f"0.0.0.0:{port}" for kind, port in ports.items())
        assert all(ports[port["name"]] == port["port"] for port in objects["Service", name]["spec"]["ports"])
        probes = [container[f"{kind}Probe"] for kind in ("startup", "readiness", "liveness")]
        assert {probe["grpc"]["port"] for probe in probes if "grpc" in probe} == {ports["grpc"]}

        load_seconds = probes[0]["periodSeconds"] * probes[0]["failureThreshold"]
        assert deployment["progressDeadlineSeconds"] > load_seconds >= 3600
        assert int(loads["drafter"].environment["TREESPEC_VERIFIER_WAIT"]) >= load_seconds


def test_pods_ask_for_a_gpu_for_each_rank():
    objects, loads = manifests("kimi"), workloads("kubernetes kimi")
    for name, gpus in ("verifier", 7), ("drafter", 1):
        (container,) = objects["Deployment", name]["spec"]["template"]["spec"]["containers"]
        assert int(container["resources"]["limits"]["nvidia.com/gpu"]) == gpus
        assert int(loads[name].environment.get("TREESPEC_RANKS", 1)) == gpus
        assert loads[name].stage is stages()["cuda"]
    assert "/dev/shm" in loads["verifier"].writable
