"""How hosts are written on the command line: ranges, queries and default ports."""

import pytest

from tests.support.cli import invoke
from xbaton import RemoteProfilerSessionManagerOptions
from xbaton._discovery.queries import format_query, parse_query
from xbaton._library.hosts import with_ports


def listed(text):
    return " ".join(RemoteProfilerSessionManagerOptions(service_addresses=text).service_addresses)


@pytest.mark.parametrize(
    ("text", "addresses"),
    [
        ("n[08-10]:1", "n08:1 n09:1 n10:1"),
        ("n[9-10,3]:1,m:2", "n9:1 n10:1 n3:1 m:2"),
        ("r[1-2]n[0-1].ml:1", "r1n0.ml:1 r1n1.ml:1 r2n0.ml:1 r2n1.ml:1"),
        ("10.0.0.[1-2]:1 [::1]:[5-6]", "10.0.0.1:1 10.0.0.2:1 [::1]:5 [::1]:6"),
    ],
)
def test_a_range_is_written_out(text, addresses):
    assert listed(text) == addresses


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("n[4-1]:1", "low first"),
        ("n[1-]:1", "bad range"),
        ("n[1,,2]:1", "bad range"),
        ("n[1-4]", "has no port"),
        ("n[0-999999999]:1", "more than 65,536"),
        ("n[0-999]m[0-999]:1", "more than 65,536"),
        ("n[0-40000]:1," * 50, "more than 65,536"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_range_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        listed(text)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("k8s://ml/a.io/name=train,b!=c", "k8s://ml/a.io/name=train,b!=c:8471"),
        ("slurm://42_7:9012", "slurm://42_7:9012"),
        ("dns:///train.ml", "dns://train.ml:8471"),
        ("dns://[::1]/train.ml:1", "dns://[::1]:53/train.ml:1"),
        ("srv://_xbaton._tcp.train", "srv://_xbaton._tcp.train"),
    ],
)
def test_a_spelling_is_filled_in_and_reads_back(text, meant):
    assert format_query(parse_query(text)) == meant
    assert parse_query(meant) == parse_query(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("k8s://ml", "k8s://NAMESPACE/SELECTOR[:PORT]"),
        ("k8s://../app=train", "not a namespace's name"),
        ("slurm://--all", "not a job id"),
        ("slurm://42:0", "port: must be from 1 to 65535"),
        ("dns://ns.example/train", "not an IP address"),
        ("kube://ml/app=train", "write host:port, k8s://"),
        ("@no-such-file", "cannot be read"),
    ],
)
def test_a_bad_spelling_is_bad_input(text, cause, tmp_path):
    done = invoke("capture", text, cwd=tmp_path)
    assert cause in done.stderr
    assert done.returncode == 2


def test_a_port_left_out_on_the_command_line_is_the_agents():
    typed = ["localhost", "n[1-2,4],[::1] m:1", "grpc://w0", "slurm://1"]
    filled = "localhost:8471", "n[1-2,4]:8471,[::1]:8471,m:1", "grpc://w0:8471", "slurm://1"
    assert with_ports(typed) == filled
