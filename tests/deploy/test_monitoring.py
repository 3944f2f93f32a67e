import json
import re
import subprocess
from pathlib import Path

import promql_parser
import pytest
import yaml

from deploy.local.deployment import until
from deploy.local.services import LOOPBACK
from squadsense.stages import STAGES

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "deploy" / "prometheus"
RULES = [rule for group in yaml.safe_load((FOLDER / "rules.yml").read_text())["groups"] for rule in group["rules"]]
ALERTS = {rule["alert"] for rule in RULES if "alert" in rule}
PANELS = json.loads((ROOT / "deploy" / "grafana" / "dashboards" / "squadsense.json").read_text())["panels"]
TARGETS = [target for panel in PANELS if panel["type"] != "row" for target in panel["targets"]]
MANUAL = (ROOT / "docs" / "monitoring.md").read_text()


@pytest.fixture(scope="module")
def prometheus(stack, traffic, program):
    """Runs a query on a Prometheus that has the shipped configuration, with fixed addresses in place of DNS."""
    config = yaml.safe_load((FOLDER / "prometheus.yml").read_text())
    config["global"] |= {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(FOLDER / file) for file in config["rule_files"]]
    for job in config["scrape_configs"]:
        (dns,) = job.pop("dns_sd_configs")
        job["static_configs"] = [{"targets": [f"{LOOPBACK}:{stack.port(name, dns['port'])}" for name in dns["names"]]}]
    file = stack.folder / "prometheus.yml"
    file.write_text(yaml.safe_dump(config))
    flags = [
        f"--config.file={file}",
        f"--storage.tsdb.path={stack.folder / 'prometheus'}",
        f"--web.listen-address={LOOPBACK}:{stack.port('prometheus', 9090)}",
    ]
    stack.start("prometheus", 9090, [program("prometheus"), *flags])
    stack.wait_for("prometheus", "/-/ready", 9090)

    def query(expr):
        answer = stack.ask("prometheus", "/api/v1/query", 9090, query=expr).json()
        assert answer["status"] == "success", f"{expr}: {answer['error']}"
        return answer["data"]["result"]

    scraped_thrice = "count(count_over_time(squadsense_styles[5m]) >= 3) == count(up) and count(up == 1) == count(up)"
    all_reporting = f"count(count by (worker) (count_over_time(squadsense_consumer_lag[5m]) >= 3)) == {len(STAGES)}"
    until(lambda: query(f"{scraped_thrice} and {all_reporting}"), 180, "three scrapes of every process")
    return query


def absent(prometheus, expr):
    """The metrics in a query that do not exist, or not with the label values that it asks for."""
    prometheus(expr)
    nodes = []
    promql_parser.walk(promql_parser.parse(expr), nodes.append)
    selectors = [node for node in nodes if isinstance(node, promql_parser.VectorSelector)]
    return [node.name for node in selectors if not prometheus(str(node).partition(" offset ")[0])]


def as_grafana_sends(target):
    return target["expr"].replace("$__rate_interval", "1m")


def test_the_rules_pass_their_unit_tests(program):
    promtool = program("promtool")
    assert subprocess.run([promtool, "check", "config", FOLDER / "prometheus.yml"]).returncode == 0
    assert subprocess.run([promtool, "test", "rules", FOLDER / "rules.test.yml"]).returncode == 0


def test_every_alert_has_a_unit_test_and_a_runbook():
    assert set(re.findall(r"Squadsense[A-Z]\w+", (FOLDER / "rules.test.yml").read_text())) == ALERTS
    assert set(re.findall(r"^### (Squadsense\w+)", MANUAL, re.MULTILINE)) == ALERTS


def test_every_query_names_only_series_that_exist(prometheus):
    queries = [*(rule["expr"] for rule in RULES), *map(as_grafana_sends, TARGETS)]
    assert [(name, expr) for expr in queries for name in absent(prometheus, expr)] == []


def test_a_misspelt_query_is_caught(prometheus):
    assert absent(prometheus, "up + rate(squadsense_events_in[1m])") == ["squadsense_events_in"]
    assert absent(prometheus, 'absent(squadsense_waiting{worker="style"})') == ["squadsense_waiting"]
    with pytest.raises(AssertionError, match="parse error"):
        absent(prometheus, "rate(squadsense_events_in_total)")


def test_every_panel_draws_something_with_the_labels_of_its_legend(prometheus):
    for target in TARGETS:
        series = prometheus(as_grafana_sends(target))
        assert series, target["expr"]
        assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= series[0]["metric"].keys(), target["expr"]


def test_the_manual_lists_every_metric(stack):
    served = re.findall(r"^# TYPE squadsense_(\w+)", stack.ask("gateway", "/metrics").text, re.MULTILINE)
    listed = re.findall(r"^\| `(\w+)` \| (?:counter|gauge|histogram) ", MANUAL, re.MULTILINE)
    assert sorted(listed) == sorted(served)
