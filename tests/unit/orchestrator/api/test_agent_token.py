"""Which hosts get the agents' token from a daemon that has no tokens of its own."""

import pytest

from xbaton._daemon.config.admission import unconfigured
from xbaton._daemon.config.schema import Config


@pytest.mark.parametrize(
    ("rule", "address", "is_configured"),
    [
        ("127.0.0.1:9000", "127.0.0.1:9000", True),
        ("[::1]:9000", "[::1]:9000", True),
        ("*.ml.example:8471", "w0.ml.example:8471", True),
        ("loopback", "127.0.0.1:9000", False),
        ("127.0.0.0/8", "127.0.0.1:9000", False),
        ("localhost", "localhost:9000", False),
        ("localhost:*", "localhost:9000", False),
        ("::1", "[::1]:9000", False),
    ],
)
def test_a_rule_configures_a_host_only_if_it_names_the_port(rule, address, is_configured):
    config = Config(allowed_addresses=[rule])
    assert unconfigured([address], config, {}) == (set() if is_configured else {address})
