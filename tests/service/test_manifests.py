"""deploy/'s manifests against the fields in KubeRay's API reference for ray.io/v1. They are not run."""

import re
import shlex
from pathlib import Path

import pytest
import yaml
from ray.serve.schema import ServeDeploySchema
from typer.main import get_command

from kiteray.service.config import ServiceConfig
from kiteray_cli.main import app

DEPLOY = Path(__file__).parents[2] / "deploy"
FIELDS = {
    "RayJob": "activeDeadlineSeconds backoffLimit entrypoint rayClusterSpec runtimeEnvYAML shutdownAfterJobFinishes "
    "submissionMode submitterPodTemplate ttlSecondsAfterFinished",
    "RayService": "rayClusterConfig serveConfigV2 serveService upgradeStrategy",
    "cluster": "authOptions autoscalerOptions enableInTreeAutoscaling headGroupSpec rayVersion workerGroupSpecs",
    "auth": "mode secretName",
    "autoscaler": "env idleTimeoutSeconds resources upscalingMode version",
    "head": "enableIngress headService rayStartParams serviceType template",
    "worker": "groupName maxReplicas minReplicas numOfHosts rayStartParams replicas template",
}


def load(name):
    return yaml.safe_load((DEPLOY / name).read_text())


@pytest.mark.parametrize(("name", "key"), [("rayjob.yaml", "rayClusterSpec"), ("rayservice.yaml", "rayClusterConfig")])
def test_fields_probes_gpus_secrets_and_storage(name, key):
    manifest = load(name)
    cluster = manifest["spec"][key]
    head, [worker] = cluster["headGroupSpec"], cluster["workerGroupSpecs"]
    parts = {manifest["kind"]: manifest["spec"], "cluster": cluster, "autoscaler": cluster["autoscalerOptions"]}
    for kind, part in (parts | {"auth": cluster["authOptions"], "head": head, "worker": worker}).items():
        assert set(part) <= set(FIELDS[kind].split())
    for pod in (head["template"]["spec"], worker["template"]["spec"]):
        [container] = pod["containers"]
        assert pod["securityContext"]["runAsNonRoot"] and not {"readinessProbe", "livenessProbe"} & set(container)
        assert all("secretKeyRef" in variable["valueFrom"] for variable in container.get("env", []))
    secret = re.search(r"secret generic (\S+).*--from-literal=auth_token=", (DEPLOY / "storage.yaml").read_text(), re.S)
    assert cluster["authOptions"] == {"mode": "token", "secretName": secret[1]}
    assert container["resources"]["limits"]["nvidia.com/gpu"] == "1"
    claims = {claim["metadata"]["name"] for claim in yaml.safe_load_all((DEPLOY / "storage.yaml").read_text())}
    assert {volume["persistentVolumeClaim"]["claimName"] for volume in head["template"]["spec"]["volumes"]} == claims


def test_the_rayservice_holds_the_serve_configuration_that_is_run():
    [embedded] = ServeDeploySchema(**yaml.safe_load(load("rayservice.yaml")["spec"]["serveConfigV2"])).applications
    assert ServiceConfig.of(embedded.args).device == embedded.args.pop("device") == "cuda"
    assert [embedded] == ServeDeploySchema(**load("serve.yaml")).applications


def test_the_rayjobs_command_parses():
    _, name, *arguments = shlex.split(load("rayjob.yaml")["spec"]["entrypoint"])
    assert get_command(app).commands[name].make_context(name, arguments).params["address"] == "auto"
