import pytest

from xbaton._discovery.lookup import look_up
from xbaton._discovery.members import DiscoveryError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_hosts_may_be_a_launchers(tmp_path, encoding):
    lines = ["# rack 1", "W2 slots=8 max-slots=8", "w2", "", " w[0-1]:9012 # old", "[::1], w9:900"]
    (path := tmp_path / "hosts").write_text("\r\n".join(lines), encoding)
    found = look_up(path)
    assert found.addresses == ("w2:8471", "w0:9012", "w1:9012", "[::1]:8471", "w9:900")
    assert [member.rank for member in found.members] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("content", "addresses"),
    [
        ("w0 slots=8,w1 slots=8", "w0:8471 w1:8471"),
        ("w0 slots = 8;10.0.0.2\tslots=8,max_slots=8, w2", "w0:8471 10.0.0.2:8471 w2:8471"),
        ("w0 gpus=0,1 queue=long", "w0:8471"),
        ("w0:9012 port=2222\nw1 port=22", "w0:9012 w1:8471"),
        ("rank 2=w0 slot=1:0-2,0:1\nrank 0=w1 slot=0\nrank 1 = w0 slot=0", "w1:8471 w0:8471"),
    ],
)
def test_a_setting_costs_no_host(tmp_path, content, addresses):
    (path := tmp_path / "hosts").write_text(content)
    assert " ".join(look_up(path).addresses) == addresses


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("w0\nw1 8471", "line 2: 8471 is no host"),
        ("w0:8", "line 1: .* a count of processes"),
        ("# w0", "lists no hosts"),
        ("w0 port=9012", "line 1: port=9012 could be the agent's port or SSH's; write w0:9012"),
        ("w0 ansible_host=10.0.0.1", "ansible_host=10.0.0.1 is not read"),
        ("w0 queue=long,w1", "queue=long,w1 may run into a host"),
        ("w0 slots= w1", "slots=w1 is not a count"),
        (" hosts = w0", "hosts=w0 follows no host"),
    ],
)
def test_a_bad_file_of_hosts_is_refused(tmp_path, content, cause):
    (path := tmp_path / "hosts").write_text(content)
    with pytest.raises(DiscoveryError, match=cause):
        look_up(path)
