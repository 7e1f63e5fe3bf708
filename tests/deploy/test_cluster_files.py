"""The files in deploy/cluster. `tests/runs/test_schedulers.py` runs those for Slurm."""

import json
import shlex
import subprocess
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
import yaml

from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.sources import from_command_line

FOLDER = Path(__file__).parents[2] / "deploy/cluster"
SCHEMA = Path(__file__).parents[1] / "data/kuberay/rayjob_v1_schema.json"
CLAIM, JOB = yaml.safe_load_all((FOLDER / "rayjob.yaml").read_text())


def test_the_launcher_file_fits_rays_schema_and_asks_for_a_token():
    schema = json.loads((files("ray") / "autoscaler/ray-schema.json").read_text())
    launcher = yaml.safe_load((FOLDER / "launcher.yaml").read_text())
    jsonschema.validate(launcher, schema)
    assert launcher["auth_mode"] == "token"
    assert all("ImageId" in own["node_config"] for own in launcher["available_node_types"].values())


def test_the_rayjob_resumes_a_run_that_is_on_its_volume():
    _, _, *words = shlex.split(JOB["spec"]["entrypoint"])
    config, cluster = resolve(from_command_line(words)), JOB["spec"]["rayClusterSpec"]
    pod = cluster["headGroupSpec"]["template"]["spec"]
    [volume], [mount] = pod["volumes"], pod["containers"][0]["volumeMounts"]
    assert config.resume == "auto"
    assert Path(config.run_dir).is_relative_to(mount["mountPath"])
    assert mount["name"] == volume["name"]
    assert volume["persistentVolumeClaim"]["claimName"] == CLAIM["metadata"]["name"]
    assert (cluster["rayVersion"], cluster["authOptions"]["mode"]) == (version("ray"), "token")


def closed(schema):
    """Kubernetes drops a field that it does not know, so a misspelt one must fail here."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items()}
    has_fields = schema.get("type") == "object" and "properties" in schema
    return {"additionalProperties": False, **inner} if has_fields else inner


def test_the_rayjob_fits_kuberays_schema():
    schema = closed(json.loads(SCHEMA.read_text()))
    validator = jsonschema.Draft7Validator(schema)
    assert not list(validator.iter_errors(JOB))
    assert not validator.is_valid(JOB | {"spec": JOB["spec"] | {"entryPoint": "misspelt"}})


@pytest.mark.parametrize("name", ["slurm-nodes.sbatch", "slurm-seeds.sbatch"])
def test_the_slurm_scripts_are_valid_shell(name):
    assert subprocess.run(["bash", "-n", FOLDER / name], check=False).returncode == 0
