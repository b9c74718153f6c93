"""The files in serving/, read by the parsers that will read them in production."""

import json
import shutil
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from google.protobuf import descriptor_pool, message_factory, text_format, wrappers_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from reid_zoo.serving.repository import KEPT_VERSIONS

SERVING = Path(__file__).parents[2] / "serving"


def compose(*files):
    for command in (["docker", "compose"], ["docker-compose"]):
        if (
            shutil.which(command[0])
            and not subprocess.run([*command, "version"], capture_output=True).returncode
        ):
            arguments = [*(f"--file={SERVING / file}" for file in files), "config", "--format=json"]
            return json.loads(subprocess.check_output([*command, *arguments]))["services"]["serving"]
    pytest.skip("Docker Compose is not on PATH")


@pytest.fixture(scope="module")
def served_model():
    [model] = text_format.Parse(
        (SERVING / "models.config").read_text(), ModelServerConfig()
    ).model_config_list.config
    return model


@pytest.fixture(scope="module")
def resources():
    return {
        resource["kind"]: resource
        for resource in yaml.safe_load_all((SERVING / "kubernetes.yaml").read_text())
    }


def test_models_config(served_model):
    assert served_model.base_path == f"/models/{served_model.name}"
    assert served_model.model_version_policy.latest.num_versions == KEPT_VERSIONS


def test_batching_takes_the_clients_batches():
    """tensorflow-serving-api leaves out BatchingParameters, so this declares the fields in use."""
    proto = FileDescriptorProto(name="batching.proto", dependency=[wrappers_pb2.DESCRIPTOR.name])
    fields = proto.message_type.add(name="BatchingParameters").field
    names = ("max_batch_size", "batch_timeout_micros", "max_enqueued_batches", "num_batch_threads")
    for number, name in enumerate(names, 1):
        fields.add(name=name, number=number, type_name=".google.protobuf.Int64Value")
    descriptor_pool.Default().Add(proto)
    kind = message_factory.GetMessageClass(
        descriptor_pool.Default().FindMessageTypeByName("BatchingParameters")
    )
    parameters = text_format.Parse((SERVING / "batching.config").read_text(), kind())
    assert parameters.max_batch_size.value >= 32


def test_compose_stays_on_loopback_and_does_not_batch():
    service = compose("compose.yaml")
    assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
    mounts = {
        volume["target"]: Path(volume["source"]) for volume in service["volumes"] if volume["read_only"]
    }
    assert mounts == {"/models": SERVING.parent / "savedmodels", "/config": SERVING}
    assert not any("batching" in flag for flag in service["command"])


def test_the_batching_file_adds_only_batching():
    plain, batching = compose("compose.yaml"), compose("compose.yaml", "compose.batching.yaml")
    added = ["--enable_batching", "--batching_parameters_file=/config/batching.config"]
    assert batching == {**plain, "command": plain["command"] + added}


def test_kubernetes_resources_fit_the_schema(resources):
    assert resources.keys() == {"Deployment", "Service", "NetworkPolicy", "HorizontalPodAutoscaler"}
    for resource in resources.values():
        kubernetes_validate.validate(resource, kubernetes_validate.utils.latest_version(), strict=True)


def test_the_files_agree_on_image_and_model(resources, served_model):
    [container] = resources["Deployment"]["spec"]["template"]["spec"]["containers"]
    image = yaml.safe_load((SERVING / "compose.yaml").read_text())["services"]["serving"]["image"]
    assert container["image"] == image and image.rpartition(":")[2][0].isdigit()
    for probe in ("startupProbe", "readinessProbe"):
        assert container[probe]["exec"]["command"] == ["bash", "/config/ready.sh", served_model.name]


def test_readiness_is_a_prediction(server):
    port = server.rpartition(":")[2]
    assert subprocess.run([SERVING / "ready.sh", "tiny", port]).returncode == 0
    assert subprocess.run([SERVING / "ready.sh", "absent", port]).returncode == 1


@pytest.mark.skipif(not shutil.which("kubectl"), reason="kubectl is not on PATH")
def test_kustomize_hands_models_config_to_the_pods():
    built = {
        item["kind"]: item
        for item in yaml.safe_load_all(subprocess.check_output(["kubectl", "kustomize", SERVING]))
    }
    assert built["ConfigMap"]["data"] == {x: (SERVING / x).read_text() for x in ("models.config", "ready.sh")}
    volumes = built["Deployment"]["spec"]["template"]["spec"]["volumes"]
    assert {"name": "config", "configMap": {"name": built["ConfigMap"]["metadata"]["name"]}} in volumes
