"""No image is built here and no systemd runs, so this checks what can be checked without them."""

import re
import shlex
import subprocess
import tomllib

import pytest
import yaml

from tests.support.pods import DEPLOY, ROOT
from tests.support.processes import XBATON, Worker, free_address

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_the_dockerfile_copies_all_that_the_package_is_built_from():
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    copied = set(" ".join(re.findall(r"(?m)^COPY (\w.*) \S+$", dockerfile)).split())
    packages = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    needed = {"pyproject.toml", "constraints.txt", PROJECT["project"]["readme"]}
    needed |= {*PROJECT["project"]["license-files"], *(each.split("/")[0] for each in packages)}
    admitted = re.findall(r"(?m)^!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text())

    assert copied == needed == set(admitted)
    extras = re.search(r"'\.\[(.*)\]'", dockerfile)[1].split(",")
    assert set(extras) <= set(PROJECT["project"]["optional-dependencies"])


def test_the_chart_has_the_packages_version():
    chart = yaml.safe_load((DEPLOY / "helm/xbaton/Chart.yaml").read_text())
    assert chart["appVersion"] == PROJECT["project"]["version"]


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["xbaton.service", "xbaton-agent.service"])
def test_a_unit_is_valid_and_its_command_runs(cluster, program, name):
    folder = cluster.new_socket().parent
    unit = (DEPLOY / "systemd" / name).read_text().replace("/opt/xbaton/bin/xbaton", XBATON)
    (folder / name).write_text(unit)
    verify = [program("systemd-analyze"), "verify", folder / name]
    verdict = subprocess.run(verify, capture_output=True, text=True, check=False)
    assert (verdict.returncode, name in verdict.stderr) == (0, False), verdict.stderr

    (folder / "token").write_text("sesame")
    (folder / "xbaton.yaml").write_text(f"listen: {free_address()}")
    command = re.search(r"(?m)^ExecStart=\S+(.*)", unit.replace("\\\n", ""))[1]
    command = re.sub(
        r"\$\{CREDENTIALS_DIRECTORY}|/(etc|run|var/cache)/xbaton", str(folder), command
    )
    command = command.replace("0.0.0.0:8471", free_address()).replace("$XBATON_AGENT_FLAGS", "")
    service = cluster.start(Worker, [XBATON, *shlex.split(command)], None)
    assert "is listening on" in service.next_line()
    service.process.terminate()
    assert service.process.wait() == 0
