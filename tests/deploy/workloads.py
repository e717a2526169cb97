"""What the Dockerfile, the compose files and the Kubernetes manifests say to run, in one form."""

import functools
import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from tools import output_of, require

ROOT = Path(__file__).resolve().parents[2]
COMPOSE_FILES = {"demo": ["compose.yaml"], "kimi": ["compose.yaml", "deploy/compose.gpu.yaml"]}
DEPLOYMENTS = ["compose demo", "compose kimi", "kubernetes demo", "kubernetes kimi"]


@dataclass
class Stage:
    """A stage of the Dockerfile, with what it inherits."""

    base: str
    steps: list = field(default_factory=list)
    environment: dict = field(default_factory=dict)
    command: list | None = None
    user: str = "0"
    stop_signal: str = "SIGTERM"


@dataclass
class Workload:
    """A compose service, or a Deployment."""

    name: str
    stage: Stage
    command: list
    environment: dict
    health_check: list | int  # a command, or the port of a gRPC probe
    stop_seconds: int  # from the signal to the kill
    dns_names: list
    after: list = field(default_factory=list)  # the workloads that must be healthy first
    writable: list = field(default_factory=list)
    token_path: str | None = None
    search_domain: str | None = None


@functools.cache
def stages():
    found = {}
    for line in (ROOT / "deploy/Dockerfile").read_text().replace("\\\n", "").splitlines():
        match line.split(maxsplit=1):
            case ["FROM", rest]:
                base, _, name = rest.split()
                stage = found[name] = Stage(**vars(found[base])) if base in found else Stage(base)
            case ["RUN", rest]:
                stage.steps = [*stage.steps, [word for word in rest.split() if not word.startswith("--mount=")]]
            case ["ENV", rest]:
                stage.environment = stage.environment | dict(pair.split("=") for pair in rest.split())
            case ["CMD", rest]:
                stage.command = json.loads(rest)
            case ["USER", rest]:
                stage.user = rest.partition(":")[0]
            case ["STOPSIGNAL", rest]:
                stage.stop_signal = rest
    return found


@functools.cache
def compose_config(variant, **variables):
    """By Compose itself, blind to the developer's own variables and .env file."""
    require("docker-compose")
    files = [f"--file={name}" for name in COMPOSE_FILES[variant]]
    command = ["docker-compose", f"--env-file={os.devnull}", *files, "config", "--format=json"]
    return json.loads(output_of(*command, cwd=ROOT, env={"PATH": os.environ["PATH"], **variables}))


def _seconds(duration):
    return sum(int(count) * {"h": 3600, "m": 60, "s": 1}[unit] for count, unit in re.findall(r"(\d+)(\w)", duration))


def _from_service(name, service):
    stage = stages()[service["build"]["target"]]
    form, *health_check = service["healthcheck"]["test"]
    assert form == "CMD"
    assert all(need["condition"] == "service_healthy" for need in service.get("depends_on", {}).values())
    return Workload(
        name=name,
        stage=stage,
        command=service["command"] or stage.command,
        environment={key: value for key, value in service["environment"].items() if value is not None},
        health_check=health_check,
        stop_seconds=_seconds(service["stop_grace_period"]),
        dns_names=[name],
        after=list(service.get("depends_on", {})),
        writable=[volume["target"] for volume in service.get("volumes", [])],
        token_path=next((secret["target"] for secret in service.get("secrets", [])), None),
    )


@functools.cache
def manifests(variant):
    """By kubectl itself: a dict from kind and name to the object."""
    require("kubectl")
    objects = yaml.safe_load_all(output_of("kubectl", "kustomize", ROOT / "deploy/kubernetes" / variant))
    return {(item["kind"], item["metadata"]["name"]): item for item in objects}


def _pod_environment(container, namespace, objects):
    environment = {}
    for source in container.get("envFrom", []):
        environment |= objects["ConfigMap", source["configMapRef"]["name"]]["data"]
    for entry in container["env"]:
        match entry:
            case {"value": value}:
                environment[entry["name"]] = re.sub(r"\$\((\w+)\)", lambda name: environment[name[1]], value)
            case {"valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}:
                environment[entry["name"]] = namespace
            case _:
                assert entry["valueFrom"]["secretKeyRef"]["optional"]
    return environment


def _from_deployment(deployment, objects):
    namespace, template = deployment["metadata"]["namespace"], deployment["spec"]["template"]
    pod, domain = template["spec"], f"{namespace}.svc.cluster.local"
    (container,) = pod["containers"]
    stage = stages()[container["image"].rpartition(":")[2]]
    mounts = {mount["name"]: mount["mountPath"] for mount in container.get("volumeMounts", [])}
    secrets = [mounts.pop(volume["name"]) for volume in pod.get("volumes", []) if "secret" in volume]
    services = {name: item["spec"] for (kind, name), item in objects.items() if kind == "Service"}
    labels = template["metadata"]["labels"].items()
    pause = int(container["lifecycle"]["preStop"]["exec"]["command"][1]) if "lifecycle" in container else 0
    return Workload(
        name=deployment["metadata"]["name"],
        stage=stage,
        command=container.get("command", stage.command),
        environment=_pod_environment(container, namespace, objects),
        health_check=container["readinessProbe"]["grpc"]["port"],
        stop_seconds=pod["terminationGracePeriodSeconds"] - pause,
        dns_names=[
            f"{name}.{domain}"
            for name, service in services.items()
            if service.get("clusterIP") == "None" and service["selector"].items() <= labels
        ],
        writable=list(mounts.values()),
        token_path=next((f"{folder}/token" for folder in secrets), None),
        search_domain=domain,
    )


def workloads(deployment):
    """For one of DEPLOYMENTS, a dict from "verifier", "drafter" and "proxy" to a new Workload."""
    system, variant = deployment.split()
    if system == "compose":
        return {name: _from_service(name, service) for name, service in compose_config(variant)["services"].items()}
    objects = manifests(variant)
    return {name: _from_deployment(item, objects) for (kind, name), item in objects.items() if kind == "Deployment"}
