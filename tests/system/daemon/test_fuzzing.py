"""The daemon's API under a fuzzer."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.processes import XBATON, group_of

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("with_real_ids", [False, True])
def test_schemathesis_finds_no_server_error_and_no_departure_from_the_document(
    cluster, fake, with_real_ids
):
    # With no address allowed, whatever the fuzzer invents is refused before anything connects.
    config = {**group_of(fake()), "allowed_addresses": [], "limits": {"max_duration": "2s"}}
    daemon = cluster.daemon(config)
    known = daemon.capture()["id"]
    daemon.http("PATCH", f"sessions/{known}", {"pinned": True})
    if with_real_ids:
        parameters = f'[parameters]\n"path.id" = "{known}"\n"path.name" = "fake"\n'
        (cluster.folder / "schemathesis.toml").write_text(parameters)
    daemon.kill()
    daemon = cluster.daemon(env={"XBATON_API_TOKEN": "token"})
    command = [Path(XBATON).with_name("schemathesis"), "run", f"{daemon.url}/openapi.json"]
    command += ["--header", "Authorization: Bearer token", "--seed", "1", "--max-examples", "25"]
    command += ["--include-path-regex", "[{]"] if with_real_ids else []
    # Rules that span fields, such as a limit above the duration, are beyond JSON Schema.
    command += ["--checks", "all", "--exclude-checks", "positive_data_acceptance"]
    done = subprocess.run(
        command,
        capture_output=True,
        text=True,
        cwd=cluster.folder,
        check=False,
        env={**os.environ, "NO_PROXY": "*"},
    )
    assert done.returncode == 0, done.stdout[-8000:]
    assert daemon.logged("broke off") == []
