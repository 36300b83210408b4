from urllib.error import HTTPError

import pytest
import yaml
from shipped import (
    DEPLOY,
    SECONDS_AFTER_GRACE,
    check_offline,
    container,
    image_environment,
    instructions,
    shutdown_grace,
    succeeds,
)

from processes import eventually, fetch

MANIFEST = DEPLOY / "kubernetes/sidecar.yaml"
RESOURCES = {resource["kind"]: resource for resource in yaml.safe_load_all(MANIFEST.read_text())}
CONFIG = RESOURCES["ConfigMap"]["data"]["outrigger.toml"]
POD = RESOURCES["Deployment"]["spec"]["template"]["spec"]
[SIDECAR], [APP] = POD["initContainers"], POD["containers"]
SECRET = {"OUTRIGGER_UPSTREAM_KEY": "providers-key"}


def environment(spec):
    return {variable["name"]: variable["value"] for variable in spec["env"]}


def probe(gateway, name):
    request = SIDECAR[name]["httpGet"]
    [port] = [port["containerPort"] for port in SIDECAR["ports"] if port["name"] == request["port"]]
    try:
        return bool(fetch(gateway.urls[port] + request["path"]))
    except HTTPError:
        return False


@pytest.mark.parametrize("version", ["1.29", "1.37"])
def test_the_manifest_fits_the_schema(version):
    report = succeeds("kubernetes-validate", "--strict", "--kubernetes-version", version, MANIFEST)
    assert report.count(" passed ") == len(RESOURCES)


def test_the_configuration_is_valid(tmp_path):
    result = check_offline(tmp_path, environment(SIDECAR) | SECRET, CONFIG)
    assert result.returncode == 0, result.stderr


def test_the_pod_agrees_with_the_image():
    env, security = image_environment() | environment(SIDECAR), SIDECAR["securityContext"]
    mounts = {mount["name"]: mount["mountPath"] for mount in SIDECAR["volumeMounts"]}
    assert env["OUTRIGGER_CONFIG"] == f"{mounts['outrigger-config']}/outrigger.toml"
    assert env["OUTRIGGER_DATA_DIR"] == mounts["outrigger-data"]
    assert environment(APP)["OPENAI_BASE_URL"] == f"http://{env['OUTRIGGER_LISTEN']}/v1"
    assert instructions("USER") == [f"{security['runAsUser']}:{security['runAsGroup']}"]


def test_a_stream_outlives_the_signal_to_stop(upstream, tmp_path):
    assert SIDECAR["restartPolicy"] == "Always"
    assert POD["terminationGracePeriodSeconds"] > shutdown_grace(CONFIG) + SECONDS_AFTER_GRACE
    with container(tmp_path, environment(SIDECAR) | SECRET | {"OUTRIGGER_UPSTREAM": upstream.url}, CONFIG) as gateway:
        assert all(probe(gateway, name) for name in ("startupProbe", "readinessProbe", "livenessProbe"))
        stream = gateway.chat(environment(APP)["OPENAI_API_KEY"], stream=True)
        assert b"Hi" in stream.readline()
        gateway.process.terminate()
        eventually(lambda: not probe(gateway, "readinessProbe"))
        assert probe(gateway, "livenessProbe")
        upstream.may_finish.set()
        assert stream.read().endswith(b"data: [DONE]\n\n")
        assert gateway.process.wait(30) == 0
    assert upstream.credentials == ["Bearer providers-key"]
