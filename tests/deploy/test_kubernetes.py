import re
from pathlib import Path

import kubernetes_validate
import yaml

from squadsense import __version__
from squadsense.runtime.topics import Topics, group_of

FOLDER = Path(__file__).parents[2] / "deploy" / "kubernetes"
KUSTOMIZATION = yaml.safe_load((FOLDER / "kustomization.yaml").read_text())
MANIFESTS = [
    manifest
    for file in (*KUSTOMIZATION["resources"], "archive.yaml", "secrets.example.yaml")
    for manifest in yaml.safe_load_all((FOLDER / file).read_text())
]


def named(kind):
    return {manifest["metadata"]["name"]: manifest for manifest in MANIFESTS if manifest["kind"] == kind}


def container_of(deployment):
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    return container


def environment_of(container):
    env = {}
    for source in container["envFrom"]:
        if "secretRef" in source:
            env |= named("Secret")[source["secretRef"]["name"]]["stringData"]
        else:
            env |= named("ConfigMap")[source["configMapRef"]["name"]]["data"]
    return env


def test_the_manifests_follow_the_schemas_of_kubernetes():
    for manifest in MANIFESTS:
        if manifest["kind"] != "ScaledObject":  # KEDA's own kind
            assert kubernetes_validate.validate(manifest, "1.30", strict=True) == "1.30"


def test_the_image_is_this_release():
    assert [image["newTag"] for image in KUSTOMIZATION["images"]] == [__version__]


def test_keda_watches_the_group_and_topic_of_each_worker():
    watched = {}
    for scaled in named("ScaledObject").values():
        container = container_of(named("Deployment")[scaled["spec"]["scaleTargetRef"]["name"]])
        env, job = environment_of(container), container["args"][-1]
        prefix = env["SQUADSENSE_PREFIX"]
        (trigger,) = (trigger["metadata"] for trigger in scaled["spec"]["triggers"])
        assert trigger["consumerGroup"] == group_of(prefix, job)
        assert env[trigger["bootstrapServersFromEnv"]] == env["SQUADSENSE_KAFKA"]
        assert scaled["spec"]["maxReplicaCount"] == int(env["SQUADSENSE_PARTITIONS"])
        watched[job] = trigger["topic"]
    topics = Topics.under(prefix)
    assert watched == {"formations": topics.ticks, "styles": topics.matches}


def test_each_pod_passes_its_probes_does_its_work_and_drains(stack, traffic):
    """The pods join the Compose file's workers, on the same Kafka and Redis."""
    pods = {name: container_of(deployment) for name, deployment in named("Deployment").items()}
    for name, container in pods.items():
        env = environment_of(container)
        env |= {variable: stack.key for variable in env if variable.endswith("KEYS__ADMIN")}  # as an operator must
        env["SQUADSENSE_ARCHIVE"] = "/var/lib/squadsense/archive"
        stack.start_image(name, container["args"], env)
    for name, container in pods.items():
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            get = container[probe]["httpGet"]
            stack.wait_for(name, get["path"], ports[get["port"]])

    stack.ask("squadsense-gateway", "/v1/events", content=traffic, recording=True).raise_for_status()
    wait_for_events(stack, "squadsense-styles")
    wait_for_events(stack, "squadsense-formations")

    for name in pods:
        stack.running[name].child.terminate()
    assert [stack.running[name].child.wait(60) for name in pods] == [0] * len(pods)


def wait_for_events(stack, pod):
    some = re.compile(r"^squadsense_events_in_total\S+ [1-9]", re.MULTILINE)
    stack.running[pod].wait_until(lambda: (metrics := stack.ask(pod, "/metrics")) and some.search(metrics.text), 180)
