"""Each type of Google's credentials, with a stand-in for the storage on loopback."""

import asyncio
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import obstore
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.cli import invoke
from xbaton._daemon.config.settings import load_settings
from xbaton._storage.bucket import Bucket, StorageError

URL = "gs://traces/xbaton"
ACCOUNT = "xbaton@project.iam.gserviceaccount.com"
GCLOUDS_FILE = ".config/gcloud/application_default_credentials.json"
FEDERATED = {"type": "external_account", "client_secret": "hush"}
USER = {"type": "authorized_user", "client_id": "i", "client_secret": "s", "refresh_token": "t"}
DENIAL = "Permission 'iam.serviceAccounts.signBlob' denied on resource (or it may not exist)"


class Denying(BaseHTTPRequestHandler):
    def do_PUT(self):
        body = json.dumps({"error": {"code": 403, "message": f"{DENIAL}."}}, indent=2).encode()
        self.send_response(403)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture(scope="module")
def address():
    with HTTPServer(("127.0.0.1", 0), Denying) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def key():
    pem = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    names = {"type": "service_account", "client_email": ACCOUNT, "private_key_id": "1"}
    return names | {"private_key": pem.decode()}


@pytest.fixture
def give(address, tmp_path, monkeypatch):
    """Start with no credentials, and with every endpoint on loopback."""
    for name in [name for name in os.environ if name.startswith(("GOOGLE_", "SERVICE_ACCOUNT"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GOOGLE_BASE_URL", f"http://{address}")
    for name in "GCE_METADATA_HOST", "GCE_METADATA_IP":
        monkeypatch.setenv(name, address)

    def give(credentials, variable=None):
        path = tmp_path / (variable or GCLOUDS_FILE)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(credentials))
        if variable:
            monkeypatch.setenv(variable, str(path))
        return path

    return give


def sign():
    return asyncio.run(Bucket(URL).signed_for_upload("w0.xplane.pb"))


@pytest.mark.parametrize("kind", ["external_account", "impersonated_service_account"])
@pytest.mark.parametrize(
    "variable", [None, "GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_SERVICE_ACCOUNT"]
)
def test_a_type_that_cannot_be_read_is_named_with_its_file(give, kind, variable):
    path = give(FEDERATED | {"type": kind}, variable)
    with pytest.raises(StorageError, match=f"{path} holds credentials of the type '{kind}'") as it:
        Bucket(URL)
    assert "hush" not in str(it.value)
    # Once obstore reads the type, this fails, and the refusal should go.
    with pytest.raises(obstore.exceptions.GenericError):
        obstore.store.from_url(URL)


@pytest.mark.parametrize("variable", ["GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_SERVICE_ACCOUNT"])
def test_a_key_signs_by_itself_whatever_gclouds_file_holds(give, key, variable):
    give(FEDERATED)
    give(key, variable)
    assert f"X-Goog-Credential={ACCOUNT.replace('@', '%40')}" in sign()


def test_a_key_in_a_variable_comes_before_any_file(give, key, monkeypatch):
    give(FEDERATED, "GOOGLE_APPLICATION_CREDENTIALS")
    monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", json.dumps(key))
    assert "X-Goog-Signature=" in sign()


def test_a_bearer_token_comes_before_gclouds_file(give, monkeypatch):
    give(FEDERATED)
    monkeypatch.setenv("GOOGLE_BEARER_TOKEN", "dummy")
    assert Bucket(URL).url == URL


@pytest.mark.parametrize("content", ["", "[]", '{"type": 1}'])
def test_a_malformed_file_is_an_error_of_the_storage(give, content):
    give({}).write_text(content)
    with pytest.raises(StorageError, match=f"cannot use {URL}"):
        Bucket(URL)


def test_a_users_login_is_accepted_but_never_asked_to_sign(give, monkeypatch):
    monkeypatch.setattr(obstore, "sign_async", None)  # It would ask Google.
    give(USER)
    with pytest.raises(StorageError, match="holds a user's login, which cannot sign URLs"):
        sign()


@pytest.mark.parametrize(
    ("account", "advice"),
    [
        (ACCOUNT, f"without a key, {ACCOUNT} needs"),
        ("project.svc.id.goog", "is no Google service account; link the pod's to one that has"),
    ],
)
def test_a_refusal_to_sign_names_the_missing_right(give, key, monkeypatch, account, advice):
    """signBlob's address is fixed, so obstore is made to word a 403 from that path on loopback."""
    give(key)

    async def refused(store, *_):
        try:
            await store.put_async("signBlob", b"")
        except obstore.exceptions.BaseError as error:
            method = f"/v1/projects/-/serviceAccounts/{account}:signBlob"
            raise type(error)(str(error).replace("/traces/xbaton%2FsignBlob", method)) from None

    monkeypatch.setattr(obstore, "sign_async", refused)
    with pytest.raises(StorageError) as caught:
        sign()
    assert f"cannot sign a URL for {URL} ({DENIAL}); " in str(caught.value)
    assert f"{advice} the permission iam.serviceAccounts.signBlob on itself" in str(caught.value)


def test_check_refuses_credentials_that_cannot_be_read_and_a_daemon_warns_of_them(give, tmp_path):
    cause = f"storage: {give(FEDERATED)} holds credentials of the type 'external_account'"
    (config := tmp_path / "xbaton.yaml").write_text(f"storage: {URL}\n")
    result = invoke("check", config)
    assert result.returncode == 2
    assert cause in result.stderr
    assert cause in load_settings(config).warnings[0]
