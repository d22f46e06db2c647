"""The Helm chart, rendered by Helm."""

import json
import shutil
import subprocess

import pytest
import yaml

from tests.containers.engine import ROOT

CHART = ROOT / "deploy/helm/exitgate"


def helm(*arguments, values):
    if not shutil.which("helm"):
        pytest.skip("Helm is not installed")
    command = ["helm", *map(str, arguments), "--values", "-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def render(values, release="demo", chart=CHART):
    done = helm("template", release, chart, "--kube-version", "1.29.0", values=values)
    assert done.returncode == 0, done.stderr
    return [each for each in yaml.safe_load_all(done.stdout) if each]


def pod_of(objects, kind):
    [workload] = [each for each in objects if each["kind"] == kind]
    return workload["spec"]["template"]
