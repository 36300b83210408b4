"""The dashboard and the alerts, against a real Prometheus that scrapes `outrigger demo`."""

import json
import math
import re
import time
from functools import partial
from pathlib import Path
from string import Template
from urllib.parse import urlencode

import pytest
import yaml
from shipped import DEPLOY, succeeds

from processes import ROOT, eventually, fetch, free_port, running, wait_until_up

CONFIG = DEPLOY / "prometheus/prometheus.yml"
ALERTS = DEPLOY / "prometheus/alerts.yml"
ALERT_TESTS = Path(__file__).with_name("alerts.test.yml")
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/outrigger.json").read_text())
VARIABLES = {"job": "outrigger", "instance": ".+", "__rate_interval": "1m", "__range": "1h"}
SOURCE = (ROOT / "src/telemetry/metrics.rs").read_text()
# The demo's traffic does not cause these, or not soon, so their queries are checked against their declarations.
RARE = re.compile(
    r"outrigger_(?:(?:streams_cut|adapted|fallbacks|(?:relay|document|estimated|mcp)_calls)_total"
    r"|mcp_call_duration_seconds|learned_concurrency|learned_tpm)"
)
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]


@pytest.fixture(scope="module")
def prometheus(demo, tmp_path_factory):
    directory, address = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{free_port()}"
    config = yaml.safe_load(CONFIG.read_text())
    config |= {"global": {"scrape_interval": "500ms", "evaluation_interval": "1s"}, "rule_files": [str(ALERTS)]}
    [job] = config["scrape_configs"]
    del job["dns_sd_configs"]
    job["static_configs"] = [{"targets": [demo.url.removeprefix("http://")]}]
    (directory / "config.yml").write_text(yaml.safe_dump(config))
    command = ["prometheus", "--config.file=config.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with running(command, cwd=directory) as process:
        wait_until_up(process, lambda: fetch(f"http://{address}/-/ready"))
        yield lambda path, **query: json.loads(fetch(f"http://{address}/api/v1/{path}?{urlencode(query)}"))["data"]


def never_true(check, cases, seconds=60):
    """The cases for which `check` has not come true in time."""
    deadline = time.monotonic() + seconds
    while (cases := [case for case in cases if not check(case)]) and time.monotonic() < deadline:
        time.sleep(0.5)
    return cases


def has_data(prometheus, target):
    """Whether the query gives a number, with the labels that its legend names."""
    # A fallback would hide a misspelled name.
    query = Template(target["expr"].replace(" or vector(0)", "")).substitute(VARIABLES)
    labels = set(re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", "")))
    results = prometheus("query", query=query)["result"]
    return any(math.isfinite(float(result["value"][1])) and labels <= set(result["metric"]) for result in results)


def test_promtool_accepts_the_configuration_and_its_rules():
    assert f"{len(RULES)} rules found" in succeeds("promtool", "check", "config", CONFIG)


def test_each_alert_fires_when_it_should_and_not_otherwise():
    succeeds("promtool", "test", "rules", ALERT_TESTS)
    cases = [case for test in yaml.safe_load(ALERT_TESTS.read_text())["tests"] for case in test["alert_rule_test"]]
    covered = {(case["alertname"], "exp_alerts" in case) for case in cases}
    assert covered == {(rule["alert"], fires) for rule in RULES for fires in (True, False)}


def test_panels_are_standard_and_do_not_overlap():
    panels = DASHBOARD["panels"]
    assert {panel["type"] for panel in panels} <= {"row", "stat", "timeseries"}
    assert len({panel["id"] for panel in panels}) == len(panels)
    boxes = [panel["gridPos"] for panel in panels]
    cells = [(box["x"] + x, box["y"] + y) for box in boxes for x in range(box["w"]) for y in range(box["h"])]
    assert len(set(cells)) == len(cells)
    assert max(x for x, _ in cells) < 24


def test_every_metric_is_on_the_dashboard():
    shown = {name for target in TARGETS for name in re.findall(r"outrigger_\w+", target["expr"])}
    assert {name.removesuffix("_bucket") for name in shown} == set(re.findall(r'"(outrigger_\w+)"', SOURCE))


def test_queries_of_rare_metrics_are_valid_and_name_declared_labels(prometheus):
    source = SOURCE.replace("&lane", "&" + re.search(r"let lane = (.*);", SOURCE)[1])
    for target in TARGETS:
        if name := RARE.search(target["expr"]):
            prometheus("query", query=Template(target["expr"]).substitute(VARIABLES))
            declared = json.loads(re.search(rf'"{name[0]}",.*?&(\[.*?\])', source, re.DOTALL)[1])
            grouped = set(re.search(r"by \((.*?)\)", target["expr"])[1].split(", ")) - {"le"}
            assert set(re.findall(r"\{\{(\w+)\}\}", target["legendFormat"])) == grouped <= set(declared)


def test_every_other_dashboard_query_returns_data(prometheus):
    targets = [target for target in TARGETS if not RARE.search(target["expr"])]
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            targets.append({"expr": selector, "legendFormat": "{{" + label + "}}"})
    assert targets
    assert never_true(partial(has_data, prometheus), targets) == []


def test_alerts_name_metrics_and_labels_that_exist(demo, prometheus):
    def is_exported(case):
        name, label = case
        return re.search(rf"^{name}\b.*[{{,]{label}=", fetch(f"{demo.url}/metrics"), re.MULTILINE)

    cases = set()
    for rule in RULES:
        grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", rule["expr"])))
        for name, matched in re.findall(r"(outrigger_\w+)(?:\{(\w+))?", rule["expr"]):
            cases |= {(name, label) for label in [*grouped, matched] if label}
    assert {name for name, _ in cases} == set(re.findall(r"outrigger_\w+", ALERTS.read_text()))
    assert never_true(is_exported, cases) == []
    eventually(lambda: {rule["health"] for rule in prometheus("rules")["groups"][0]["rules"]} == {"ok"})


def test_promtool_accepts_the_metrics(demo):
    assert never_true(demo.metric, ["outrigger_cost_usd_total", "outrigger_retries_total"]) == []
    succeeds("promtool", "check", "metrics", input=fetch(f"{demo.url}/metrics"))
