"""The Dockerfile, the chart and pyproject.toml agree with each other and with the source tree."""

import re
import tomllib

import yaml

from tests.support.paths import ROOT

DEPLOY = ROOT / "deploy"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]


def test_the_wheel_lists_every_package():
    markers = ROOT.glob("[!.]*/xbaton*/__init__.py")
    assert {str(each.parent.relative_to(ROOT)) for each in markers} == set(PACKAGES)


def test_the_dockerfile_copies_all_that_the_package_is_built_from():
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    copied = set(" ".join(re.findall(r"(?m)^COPY (\w.*) \S+$", dockerfile)).split())
    needed = {
        "pyproject.toml",
        "constraints.txt",
        "deploy/xbaton-exec.c",
        PROJECT["project"]["readme"],
    }
    needed |= {*PROJECT["project"]["license-files"], *(each.split("/")[0] for each in PACKAGES)}
    admitted = re.findall(r"(?m)^!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text())

    assert copied == needed == set(admitted)
    extras = re.search(r"'\.\[(.*)\]'", dockerfile)[1].split(",")
    assert "pyspy" in extras
    assert set(extras) <= set(PROJECT["project"]["optional-dependencies"])


def test_the_chart_has_the_packages_version():
    chart = yaml.safe_load((DEPLOY / "helm/xbaton/Chart.yaml").read_text())
    assert chart["appVersion"] == PROJECT["project"]["version"]
