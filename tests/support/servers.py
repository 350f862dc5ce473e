"""Real servers on loopback: MinIO, PostgreSQL, and Kubernetes' API server with its etcd."""

import json
import os
import pwd
import shutil
import ssl
import subprocess
import tempfile
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPSConnection
from itertools import count
from pathlib import Path
from secrets import randbelow

import trustme
import yaml

from tests.support.processes import Child, Reply, free_address, is_listening
from tests.support.waiting import PATIENCE_S, wait_for

KEY, SECRET = "test-key", "test-secret"
ADMIN = "admin-token"


class Minio:
    """It has one bucket, `traces`."""

    def __init__(self, cluster, program):
        address, disk = free_address(), cluster.folder / "disk"
        (disk / "traces").mkdir(parents=True)
        settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
        settings |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
        flags = ["--quiet", "--address", address, "--certs-dir", cluster.folder]
        cluster.start(Child, [program("minio"), "server", *flags, disk], settings)
        wait_for(lambda: is_listening(address))
        self.endpoint = f"http://{address}"

    @property
    def environment(self):
        """With keys given no metadata service is asked, and it is a closed loopback port anyway."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_METADATA_ENDPOINT": f"http://{free_address()}",
        }

    def objects(self, prefix):
        from obstore.store import S3Store

        keys = {"access_key_id": KEY, "secret_access_key": SECRET, "region": "us-east-1"}
        plain = {"allow_http": True}
        store = S3Store(
            "traces", prefix=prefix, endpoint=self.endpoint, client_options=plain, **keys
        )
        found = {}
        for each in store.list().collect():
            with suppress(FileNotFoundError):  # Retention may be at work.
                found[each["path"]] = bytes(store.get(each["path"]).bytes())
        return found


class Postgres:
    def __init__(self, cluster, program, primary=None):
        """With a `primary`, this is its hot standby."""
        # It refuses to run as root, and another user may be unable to reach our folders.
        folder = Path(cluster.enter_context(tempfile.TemporaryDirectory()))
        user = {"user": pwd.getpwnam("nobody").pw_uid} if os.geteuid() == 0 else {}
        if user:
            shutil.chown(folder, **user)
        self.address, self._numbers = free_address(), count()
        create = [program("initdb"), "--auth=trust", "--username=xbaton", "-E", "UTF8"]
        if primary:
            create = [program("pg_basebackup"), "--write-recovery-conf", "--checkpoint=fast"]
            create += ["--dbname", f"postgresql://xbaton@{primary.address}"]
        create += ["--no-sync", "-D", folder / "d"]
        subprocess.run(create, check=True, capture_output=True, cwd=folder, **user)
        flags = ["-D", folder / "d", "-h", "127.0.0.1", "-p", self.address.split(":")[1], "-k", ""]
        server = subprocess.Popen(
            [program("postgres"), *flags, "-F"], cwd=folder, stderr=subprocess.DEVNULL, **user
        )
        cluster.enter_context(server)
        cluster.callback(server.send_signal, 3)  # SIGQUIT ends its children too.
        wait_for(self._answers)

    def new_database(self):
        """Return the URL of an empty database."""
        self.run(f"CREATE DATABASE {(name := f'test{next(self._numbers)}')}")
        return f"postgresql://xbaton@{self.address}/{name}"

    def run(self, statement):
        import psycopg

        with psycopg.connect(f"postgresql://xbaton@{self.address}/postgres", autocommit=True) as db:
            db.execute(statement)

    def hang_up(self, backend_pid):
        """Close a client's connection, and wait until it is gone."""
        self.run(f"SELECT pg_terminate_backend({backend_pid}, {PATIENCE_S * 1000})")

    def _answers(self):
        import psycopg

        with suppress(psycopg.OperationalError):
            return self.run("SELECT 1") is None


@dataclass
class ControlPlane:
    """No controller or kubelet runs, so a test makes pods itself, and gives them their status."""

    address: str
    ca_file: Path

    @classmethod
    def start(cls, cluster, program):
        folder, store, peer = cluster.folder, f"http://{free_address()}", f"http://{free_address()}"
        etcd = {"data-dir": folder / "etcd", "unsafe-no-fsync": "true"}
        etcd |= {"listen-client-urls": store, "advertise-client-urls": store}
        etcd |= {"listen-peer-urls": peer, "initial-advertise-peer-urls": peer}
        etcd["initial-cluster"] = f"default={peer}"
        cluster.start(Child, [program("etcd"), *_flags(etcd)], None)
        authority, plane = trustme.CA(), cls(free_address(), folder / "ca.crt")
        authority.cert_pem.write_to_path(plane.ca_file)
        certificate = authority.issue_cert("127.0.0.1", "localhost")
        certificate.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        certificate.private_key_pem.write_to_path(folder / "server.key")
        (folder / "tokens.csv").write_text(f"{ADMIN},admin,1,system:masters\n")
        server = {
            "etcd-servers": store,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": plane.address.split(":")[1],
            "endpoint-reconciler-type": "none",
            "tls-cert-file": folder / "server.pem",
            "tls-private-key-file": folder / "server.key",
            "service-account-key-file": folder / "server.key",
            "service-account-signing-key-file": folder / "server.key",
            "service-account-issuer": "https://localhost",
            # On loopback, so that a process can take a Service's address, and be called there.
            "service-cluster-ip-range": f"127.{1 + randbelow(250)}.{randbelow(250)}.0/24",
            "token-auth-file": folder / "tokens.csv",
            "authorization-mode": "RBAC",
            "disable-admission-plugins": "ServiceAccount",
        }
        cluster.start(Child, [program("kube-apiserver"), *_flags(server)], None)
        wait_for(lambda: is_listening(plane.address) and plane.http("GET", "/readyz").status == 200)
        return plane

    def http(self, method, path, body=None, token=ADMIN):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {token}", "Content-Type": kind}
        context = ssl.create_default_context(cafile=self.ca_file)
        with closing(HTTPSConnection(self.address, context=context, timeout=60)) as connection:
            connection.request(method, path, body and json.dumps(body), headers)
            response = connection.getresponse()
            return Reply(response.status, dict(response.headers), response.read())

    def call(self, method, path, body=None):
        reply = self.http(method, path, body)
        assert reply.status < 300, reply.content
        return reply.json

    def token_of(self, namespace, account):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.call("POST", path, {"spec": {}})["status"]["token"]

    def kubeconfig(self, path, token=ADMIN):
        server = {"server": f"https://{self.address}", "certificate-authority": str(self.ca_file)}
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
        }
        path.write_text(yaml.safe_dump({"apiVersion": "v1", "kind": "Config", **config}))
        return path


def _flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]
