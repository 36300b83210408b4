import json
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml
from shipped import DEPLOY, SECONDS_AFTER_GRACE, check_offline, container, run, shutdown_grace, succeeds

from processes import fetch, free_port, listens, running, wait_until_up

COMPOSE = ["docker-compose", "--file", DEPLOY / "compose.yaml", "--env-file", DEPLOY / ".env.example", "config"]
SECRETS = {"OUTRIGGER_ADMIN_KEY": "admin-key", "GRAFANA_PASSWORD": "grafana-secret", "REDIS_PASSWORD": "redis-secret"}
KEYS = {"OUTRIGGER_UPSTREAM_KEY": "sk-proj-providers-key", "OUTRIGGER_CLIENT_KEY": "apps-key"}
GATEWAYS = {"single": ["gateway"], "replicas": ["replica-1", "replica-2"]}


def services(**env):
    return json.loads(succeeds(*COMPOSE, "--format", "json", env=SECRETS | env))["services"]


def mounted(service, path):
    """The file on the host that `service` sees at `path`."""
    [mount] = [mount for mount in service["volumes"] if Path(path).is_relative_to(mount["target"])]
    return Path(mount["source"]) / Path(path).relative_to(mount["target"])


def config_of(gateway):
    return mounted(gateway, gateway["environment"]["OUTRIGGER_CONFIG"]).read_text()


def test_the_example_environment_starts_one_gateway():
    assert set(services()) == {"gateway", "prometheus", "grafana"}


@pytest.mark.parametrize("name", SECRETS)
def test_no_secret_has_a_default(name):
    result = run(*COMPOSE, env=SECRETS | {name: ""})
    assert result.returncode != 0
    assert name in result.stderr


def test_a_mirror_replaces_every_download():
    arguments = {name: f"mirror.example/{name}" for name in ("BUILD_IMAGE", "RUNTIME_IMAGE", "CARGO_MIRROR")}
    for service in services(COMPOSE_PROFILES="replicas", REGISTRY="mirror.example", **arguments).values():
        if "build" in service:
            assert service["build"]["args"] == arguments
        else:
            assert service["image"].startswith("mirror.example/")


@pytest.mark.parametrize("profile", GATEWAYS)
def test_ports_are_distinct_and_on_loopback(profile):
    ports = [port for service in services(COMPOSE_PROFILES=profile).values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert len({port["published"] for port in ports}) == len(ports)


@pytest.mark.parametrize("keys", [{}, KEYS], ids=["forwarded-keys", "held-key"])
@pytest.mark.parametrize("profile", GATEWAYS)
def test_each_gateway_is_valid_and_is_given_time_to_stop(profile, keys, tmp_path):
    found = services(COMPOSE_PROFILES=profile, **keys)
    assert [name for name, service in found.items() if "build" in service] == GATEWAYS[profile]
    for gateway in map(found.get, GATEWAYS[profile]):
        result = check_offline(tmp_path, gateway["environment"], config_of(gateway))
        assert result.returncode == 0, result.stderr
        minutes, _, seconds = gateway["stop_grace_period"].removesuffix("s").rpartition("m")
        assert int(minutes or 0) * 60 + int(seconds) >= shutdown_grace(config_of(gateway)) + SECONDS_AFTER_GRACE


@pytest.mark.parametrize("profile", GATEWAYS)
def test_prometheus_is_pointed_at_each_gateways_metrics(profile, upstream, tmp_path):
    found = services(COMPOSE_PROFILES=profile, OUTRIGGER_UPSTREAM=upstream.url)
    [job] = yaml.safe_load(mounted(found["prometheus"], "/etc/prometheus/prometheus.yml").read_text())["scrape_configs"]
    [discovery] = job["dns_sd_configs"]
    for name in GATEWAYS[profile]:
        gateway = found[name]
        assert discovery["names"][0] in [name, *(gateway["networks"]["default"] or {}).get("aliases", [])]
        with container(tmp_path, gateway["environment"] | {"STORE_URL": "sqlite"}, config_of(gateway)) as started:
            assert "outrigger_in_flight" in fetch(f"{started.urls[discovery['port']]}/metrics")


def test_grafana_is_pointed_at_prometheus_and_the_dashboard():
    found = services()
    grafana = found["grafana"]

    def provisioned(path):
        return yaml.safe_load(mounted(grafana, f"/etc/grafana/provisioning/{path}").read_text())

    url = urlsplit(provisioned("datasources/prometheus.yml")["datasources"][0]["url"])
    assert found[url.hostname]["ports"][0]["target"] == url.port
    [dashboard] = mounted(grafana, provisioned("dashboards/outrigger.yml")["providers"][0]["options"]["path"]).iterdir()
    assert dashboard == mounted(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])


def test_the_replicas_share_redis(upstream, tmp_path):
    found, port = services(COMPOSE_PROFILES="replicas", OUTRIGGER_UPSTREAM=upstream.url, **KEYS), free_port()
    redis = found["redis"]
    with running([*redis["command"], "--bind", "127.0.0.1", "--port", str(port)], cwd=tmp_path) as process:
        wait_until_up(process, lambda: listens(port))
        health_check = redis["healthcheck"]["test"][1].replace("redis-cli", f"redis-cli -p {port}")
        succeeds("sh", "-c", health_check, env=redis["environment"])
        assert run("sh", "-c", health_check).returncode != 0, "Redis answered without its password"
        replayed = []
        for name in GATEWAYS["replicas"]:
            env = found[name]["environment"]
            env["STORE_URL"] = env["STORE_URL"].replace("@redis:6379", f"@127.0.0.1:{port}")
            with container(tmp_path / name, env, config_of(found[name])) as replica:
                reply = replica.chat("apps-key", **{"idempotency-key": "order-1"})
                assert b"Hi" in reply.read()
                replayed.append(reply.headers["idempotent-replayed"])
    assert replayed == [None, "true"]
    assert upstream.credentials == ["Bearer sk-proj-providers-key"]
