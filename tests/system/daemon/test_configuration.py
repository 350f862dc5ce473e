"""A running daemon follows its configuration file."""

import signal

import yaml

from tests.support.processes import free_address, group_of
from tests.support.waiting import wait_for


def group_names(daemon):
    return [group["name"] for group in daemon.get("groups")["groups"]]


def last_refusal(daemon):
    return "".join(entry["cause"] for entry in daemon.logged("configuration is refused")[-1:])


def with_group(name, **more):
    groups = {name: {"service_addresses": [free_address()]}}
    return yaml.safe_dump({"listen": "127.0.0.1:0", "groups": groups, **more})


def test_a_changed_file_reloads_and_a_bad_one_leaves_the_old_running(cluster, fake):
    server = fake()
    daemon = cluster.daemon(group_of(server))
    running = daemon.start(0)
    wait_for(server.recording.is_set, needs=daemon)
    for text, cause in (
        ("groups: [", "not valid YAML"),
        ("", "it is empty"),
        (
            with_group("a", tokens=[{"name": "a", "file": "~nobody-here/t"}]),
            "cannot read the token",
        ),
        (with_group("a", agents={"key_file": "k"}), "agents.cert_file and agents.key_file"),
        (with_group("a", data_dir="b"), "needs a restart"),
    ):
        daemon.config.write_text(text)
        wait_for(lambda cause=cause: cause in last_refusal(daemon), needs=daemon)
        assert cause in daemon.get("status")["config_error"]
        assert (group_names(daemon), daemon.metric("xbaton_config_ok")) == (["train"], 0)
    daemon.config.write_text(with_group("new"))
    wait_for(lambda: group_names(daemon) == ["new"], needs=daemon)
    assert daemon.get("status")["config_error"] is None
    daemon.http("POST", f"sessions/{running}/stop")
    assert daemon.wait(running)["state"] == "complete"


def test_a_config_maps_swapped_link_reloads_and_so_does_sighup(cluster):
    for name in "first", "second":
        (cluster.folder / f"..{name}").mkdir()
        (cluster.folder / f"..{name}/xbaton.yaml").write_text(with_group(name))
    (cluster.folder / "..data").symlink_to("..first")
    (cluster.folder / "xbaton.yaml").symlink_to("..data/xbaton.yaml")
    daemon = cluster.daemon()
    (cluster.folder / "..new").symlink_to("..second")
    (cluster.folder / "..new").replace(cluster.folder / "..data")
    wait_for(lambda: group_names(daemon) == ["second"], needs=daemon)
    daemon.process.send_signal(signal.SIGHUP)
    wait_for(lambda: len(daemon.logged("is reloaded")) == 2, needs=daemon)
