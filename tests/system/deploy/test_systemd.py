"""No systemd runs here, so each unit is verified, and its command is run directly."""

import re
import shlex
import subprocess

import pytest

from tests.support.pods import DEPLOY
from tests.support.processes import XBATON, Worker, free_address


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
