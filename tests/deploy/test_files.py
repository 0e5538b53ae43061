"""Each deployment file passes its schema or linter, and is authenticated, internal and persistent."""

import gzip
import json
import os
import shutil
import subprocess
from importlib import metadata, resources
from pathlib import Path

import jsonschema
import pytest
import yaml

DEPLOY = Path(__file__).parents[2] / "deploy"


def read_manifest(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def require_program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def make_strict_schema(schema):
    """Return a copy of `schema` that rejects unknown keys."""
    if isinstance(schema, list):
        return [make_strict_schema(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    parts = {key: make_strict_schema(part) for key, part in schema.items()}
    if parts.get("type") == "object" and "properties" in parts:
        parts.setdefault("additionalProperties", False)
    return parts


def load_kuberay_validator(kind):
    if not (data := os.environ.get("SKERRY_DATA")):
        pytest.skip("SKERRY_DATA is not set")
    if not (path := Path(data, "schemas", f"kuberay-{kind}-crd.yaml.gz")).exists():
        pytest.skip(f"SKERRY_DATA has no schemas/{path.name}")
    definition = yaml.load(gzip.decompress(path.read_bytes()), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    (version,) = (version for version in definition["spec"]["versions"] if version["name"] == "v1")
    return jsonschema.Draft4Validator(make_strict_schema(version["schema"]["openAPIV3Schema"]))


def get_cluster_spec(manifest):
    return manifest["spec"].get("rayClusterSpec", manifest["spec"])


@pytest.mark.parametrize("kind", ["raycluster", "rayjob"])
def test_kuberay_manifests_match_schemas(kind):
    validator, manifest = load_kuberay_validator(kind), read_manifest(f"kuberay/{kind}.yaml")
    assert (manifest["apiVersion"], manifest["kind"].lower()) == ("ray.io/v1", kind)
    validator.validate(manifest)
    container = get_cluster_spec(manifest)["headGroupSpec"]["template"]["spec"]["containers"][0]
    container["volumeMount"] = container.pop("volumeMounts")
    with pytest.raises(jsonschema.ValidationError, match="volumeMount"):
        validator.validate(manifest)


def test_volume_claim_matches_kuberay_schema():
    schema = load_kuberay_validator("raycluster").schema
    for key in ("spec", "headGroupSpec", "template", "spec", "volumes"):
        schema = schema["properties"][key]
    schema = schema["items"]["properties"]["ephemeral"]["properties"]["volumeClaimTemplate"]
    jsonschema.validate(read_manifest("kuberay/storage.yaml")["spec"], schema["properties"]["spec"])


@pytest.mark.parametrize("kind", ["raycluster", "rayjob"])
def test_kuberay_clusters_are_authenticated_internal_and_persistent(kind):
    spec = get_cluster_spec(read_manifest(f"kuberay/{kind}.yaml"))
    assert spec["authOptions"]["mode"] == "token"
    assert spec["rayVersion"].split(".")[:2] == metadata.version("ray").split(".")[:2]
    assert spec["headGroupSpec"]["serviceType"] == "ClusterIP"
    pod = spec["headGroupSpec"]["template"]["spec"]
    (volume,), (mount,) = pod["volumes"], pod["containers"][0]["volumeMounts"]
    assert mount == {"name": volume["name"], "mountPath": "/results"}
    assert (
        volume["persistentVolumeClaim"]["claimName"]
        == read_manifest("kuberay/storage.yaml")["metadata"]["name"]
    )


def test_launcher_config_matches_ray_schema():
    schema = make_strict_schema(
        json.loads((resources.files("ray") / "autoscaler" / "ray-schema.json").read_text())
    )
    config = read_manifest("launcher.yaml")
    jsonschema.validate(config, schema)
    assert config["auth_mode"] == "token"
    assert "security_group" not in config["provider"]
    (disk,) = config["available_node_types"]["head"]["node_config"]["BlockDeviceMappings"]
    assert disk["Ebs"]["DeleteOnTermination"] is False
    config["docker"]["run_option"] = []
    with pytest.raises(jsonschema.ValidationError, match="run_option"):
        jsonschema.validate(config, schema)


def test_compose_file_is_valid_and_requires_token():
    def resolve_compose_file(token):
        command = [
            require_program("docker-compose"),
            "-f",
            DEPLOY / "compose.yaml",
            "config",
            "--format",
            "json",
        ]
        return subprocess.run(
            command, env=os.environ | {"RAY_AUTH_TOKEN": token}, capture_output=True, text=True
        )

    assert "RAY_AUTH_TOKEN" in resolve_compose_file("").stderr
    process = resolve_compose_file("secret")
    assert (process.returncode, process.stderr) == (0, "")
    for service in json.loads(process.stdout)["services"].values():
        assert service["environment"] == {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "secret"}


def test_compose_cluster_is_internal_and_persistent():
    compose = read_manifest("compose.yaml")
    assert compose["networks"] == {"ray": {"internal": True}}
    for service in compose["services"].values():
        assert service["networks"] == ["ray"]
        assert "ports" not in service
    assert "results:/results" in compose["services"]["head"]["volumes"]


@pytest.mark.parametrize(
    ("linter", "name"),
    [("shellcheck", "slurm.sbatch"), ("hadolint", "Dockerfile"), ("dockerfile-utils lint", "Dockerfile")],
)
def test_linters_report_no_issues(linter, name):
    program, *options = linter.split()
    process = subprocess.run(
        [require_program(program), *options, DEPLOY / name], capture_output=True, text=True
    )
    assert (process.returncode, process.stdout.strip()) == (0, "")


def test_image_installs_programs_that_launcher_and_probes_run():
    (command,) = (
        line for line in (DEPLOY / "Dockerfile").read_text().splitlines() if "apt-get install" in line
    )
    assert {"openssh-client", "rsync", "wget"} <= set(command.split())


def test_image_tags_match_package_version():
    for name in (
        "Dockerfile",
        "compose.yaml",
        "launcher.yaml",
        "kuberay/raycluster.yaml",
        "kuberay/rayjob.yaml",
    ):
        assert f"skerry:{metadata.version('skerry')}" in (DEPLOY / name).read_text()
