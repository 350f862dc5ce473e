import pytest

from tests.support.name_server import name_server
from xbaton._discovery.lookup import look_up
from xbaton._discovery.members import DiscoveryError
from xbaton._discovery.queries import parse_query

ZONE = {
    "job.": {
        "A": ["127.0.0.10", "127.0.0.9"],
        "AAAA": ["::1"],
        "SRV": ["0 0 1 w10.job.", "9 0 2 w9.job.", "0 0 3 w11.job."],
    },
    "w9.job.": {"AAAA": ["::1"]},
    "w10.job.": {"A": ["127.0.0.10"]},
    "x.": "broken",
}


@pytest.fixture(scope="module")
def find():
    with name_server() as server:
        server.zone = ZONE
        yield lambda scheme, name: look_up(parse_query(f"{scheme}://{server.address}/{name}"))


def test_a_name_gives_every_ipv4_address_with_10_after_9(find):
    assert find("dns", "job:7").addresses == ("127.0.0.9:7", "127.0.0.10:7")


def test_srv_records_give_every_target_and_report_one_without_an_address(find):
    services = find("srv", "job")
    assert services.addresses == ("[::1]:2", "127.0.0.10:1")
    assert [member.node for member in services.absent] == ["w11.job"]


@pytest.mark.parametrize(
    ("scheme", "name", "cause"),
    [("srv", "w9.job", "no SRV"), ("dns", "y", "no A"), ("dns", "x", "FAIL")],
)
def test_a_failed_look_up_says_why(find, scheme, name, cause):
    with pytest.raises(DiscoveryError, match=cause):
        find(scheme, name)
