"""All that can be checked of the compose file and the manifests without a container engine."""

import json
import os
import re
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import yaml
from redis import Redis

from benchmarks.harness.processes import Server, free_port, missing, program
from howdeep import __version__, analyze
from howdeep_proto.settings import Settings
from tests.analysis.service.driving import BRIEF

ROOT = Path(__file__).parents[3]
CPU = ("-f", "docker-compose.yml", "-f", "deploy/compose.cpu.yml")
OPEN = {"HOWDEEP_PUBLISHED_ON": "0.0.0.0"}
PATH = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def output(*command, **arguments):
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, **arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def compose(*files, **variables):
    """The services, as Compose itself validates, merges and fills them in."""
    command = [program("docker-compose"), "--env-file", os.devnull, *files, "config"]
    return json.loads(output(*command, "--format", "json", env=os.environ | variables))["services"]


def as_processes(services, folder):
    """Name -> process, with host names and ports moved to free ports on loopback."""
    ports = {"6379": free_port(), "8000": free_port(), "8001": free_port()}

    def here(text):
        text = re.sub(rf"(?<=//)({'|'.join(services)})(?=:)|^0\.0\.0\.0$", "127.0.0.1", text)
        return re.sub(rf"\b({'|'.join(ports)})\b", lambda port: str(ports[port[0]]), text)

    processes = {}
    for name, service in services.items():
        env = {
            key: here(value) if key.endswith("_URL") else value
            for key, value in service.get("environment", {}).items()
        }
        command = [here(part) for part in service["command"]]
        if name == "redis":
            command = [program(command[0]), *command[1:], "--bind", "127.0.0.1"]
        port = int(command[command.index("--port") + 1])
        processes[name] = Server(command, port, env | PATH | {"HOWDEEP_HOME": str(folder / name)})
        processes[name].check = [here(part) for part in service["healthcheck"]["test"][1:]]
    return processes


def is_healthy(process):
    return subprocess.run(process.check, env=os.environ | PATH, capture_output=True).returncode == 0


def test_by_default_it_uses_the_gpu_and_is_published_on_loopback_only():
    services = compose()
    published = [(p["host_ip"], p["target"]) for s in services.values() for p in s.get("ports", [])]
    assert sorted(published) == [("127.0.0.1", 8000), ("127.0.0.1", 8001)]
    (gpu,) = services["extractor"]["deploy"]["resources"]["reservations"]["devices"]
    assert gpu["capabilities"] == ["gpu"]
    assert {service["restart"] for service in services.values()} == {"unless-stopped"}
    assert not any("deploy" in service for service in compose(*CPU).values())


def test_the_settings_that_messages_name_reach_the_containers():
    caps = {name for name in Settings.model_fields if name.endswith("_gb")} - {"cache_gb"}
    given = {f"HOWDEEP_{name.upper()}": "7" for name in caps} | {"HOWDEEP_PRECISION": "float32"}
    services = compose(**given)
    for name in ("extractor", "analysis"):
        assert given.items() <= services[name]["environment"].items()


@pytest.mark.parametrize("variables", [{}, OPEN | {"HOWDEEP_API_KEY": "k"}], ids=["local", "open"])
def test_the_stack_runs_an_analysis(variables, lab, tmp_path, monkeypatch):
    stack = as_processes(compose(*CPU, **variables), tmp_path)
    with ExitStack() as running:
        for name in ("redis", "extractor", "analysis"):
            assert not is_healthy(stack[name])
            assert is_healthy(running.enter_context(stack[name]))

        def status(name, host, **headers):
            path = "/models" if name == "extractor" else "/jobs"
            return httpx.get(stack[name].url + path, headers={"Host": host, **headers}).status_code

        key = {"Authorization": "Bearer k"} if variables else {}
        assert status("extractor", "extractor:8000", **key) == 200
        for name in ("extractor", "analysis"):
            assert status(name, "gpu-box") == (401 if variables else 403)
            assert status(name, "gpu-box", **key) == (200 if variables else 403)

        monkeypatch.setenv("HOWDEEP_API_KEY", variables.get("HOWDEEP_API_KEY", ""))
        remote = analyze(lab.images, lab.trials, server=stack["analysis"].url, **BRIEF)
        assert remote.results == analyze(lab.images, lab.trials, **BRIEF).results
        with Redis("127.0.0.1", stack["redis"].port) as cache:
            assert cache.dbsize() > 0
            memory = cache.info("memory")
            assert (memory["maxmemory"], memory["maxmemory_policy"]) == (8 * 2**30, "allkeys-lru")


@pytest.mark.parametrize("name", ["extractor", "analysis"])
def test_opened_to_the_network_it_refuses_to_start_without_a_key(name, tmp_path):
    services = compose(*CPU, **OPEN)
    assert services[name]["ports"][0]["host_ip"] == "0.0.0.0"
    with (
        pytest.raises(RuntimeError, match=r"Refusing to serve on 0\.0\.0\.0 without a key"),
        as_processes(services, tmp_path)[name],
    ):
        pass


def test_the_manifests_are_valid_and_fit_together(tmp_path):
    (tmp_path / "all.yaml").write_text(output(program("kustomize"), "build", "deploy/kubernetes"))
    output("kubernetes-validate", "--strict", tmp_path / "all.yaml", env=os.environ | PATH)
    found = list(yaml.safe_load_all((tmp_path / "all.yaml").read_text()))
    pods = {
        it["metadata"]["name"]: it["spec"]["template"] for it in found if "template" in it["spec"]
    }
    services = {it["metadata"]["name"]: it["spec"] for it in found if it["kind"] == "Service"}
    addresses = {f"{name}:{spec['ports'][0]['port']}" for name, spec in services.items()}
    for name, pod in pods.items():
        (container,) = pod["spec"]["containers"]
        assert services[name]["selector"] == pod["metadata"]["labels"]
        assert pod["spec"]["securityContext"]["runAsNonRoot"]
        assert container["readinessProbe"] and container["resources"]["limits"]
        if name not in ("extractor", "analysis"):
            continue
        assert container["image"] == f"howdeep:{__version__}"
        assert f"{name}:{container['command'][-1]}" in addresses
        env = {it["name"]: it for it in container["env"] if it["name"].startswith("HOWDEEP_")}
        assert "secretKeyRef" in env["HOWDEEP_API_KEY"]["valueFrom"]
        for variable, setting in env.items():
            assert variable.removeprefix("HOWDEEP_").lower() in Settings.model_fields
            if variable.endswith("_URL"):
                assert httpx.URL(setting["value"]).netloc.decode() in addresses


def test_workers_can_write_to_a_share_that_is_roots(tmp_path):
    if os.geteuid():
        missing("root, to act as two users")
    workers = next(yaml.safe_load_all((ROOT / "deploy/kubernetes/analysis.yaml").read_text()))
    pod = workers["spec"]["template"]["spec"]
    [init], user = pod["initContainers"], pod["securityContext"]["runAsUser"]
    assert init["workingDir"] == init["volumeMounts"][0]["mountPath"]
    rights = "".join(f",+{it.lower()}" for it in init["securityContext"]["capabilities"]["add"])

    def can_write():
        write = ["touch", "job", "models/mine"]
        return subprocess.run(write, cwd=tmp_path, user=user, capture_output=True).returncode == 0

    assert not can_write()
    subprocess.run(["setpriv", f"--bounding-set=-all{rights}", *init["command"]], cwd=tmp_path)
    assert can_write()


def test_the_light_client_asks_for_the_versions_that_the_full_install_does():
    light, full = (
        set(tomllib.loads((folder / "pyproject.toml").read_text())["project"]["dependencies"])
        for folder in (ROOT / "client", ROOT)
    )
    assert light < full
