"""What the Google credentials in the environment can do, told without asking Google.

obstore reads only a service account's key and a user's login from a file. Without a file it uses
the machine's or the pod's identity. Only a key can sign a URL by itself: for any other identity
obstore asks Google's signBlob method, which signs only for service accounts.
"""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_KEY_VARIABLE = "GOOGLE_SERVICE_ACCOUNT_KEY"
_KEY_FILE_VARIABLES = "GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_PATH", "SERVICE_ACCOUNT"
_FILE_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"
_GCLOUDS_FILE = ".config/gcloud/application_default_credentials.json"
_KEY, _USER = "service_account", "authorized_user"


@dataclass(frozen=True, slots=True)
class _Credentials:
    source: str
    type: str


def credentials_fault(url: str) -> str | None:
    """Say why the credentials cannot be used for this bucket at all, if their type is why."""
    found = _credentials_for(url)
    if not found or found.type in (_KEY, _USER):
        return None
    return (
        f"{found.source} holds credentials of the type {found.type[:40]!r}, which xbaton cannot "
        f"read; set {_FILE_VARIABLE} to a service account's key or, on Google Cloud, "
        "remove them to use the machine's or the pod's identity"
    )


def signing_fault(url: str) -> str | None:
    """Say why the credentials can sign no URL for an agent's upload, if their type is why."""
    found = _credentials_for(url)
    if not found or found.type != _USER:
        return None
    return (
        f"{found.source} holds a user's login, which cannot sign URLs, so traces pass through "
        "the coordinator; use a service account"
    )


def signing_advice(error: str) -> str | None:
    """Say what to grant, if obstore's error is a refusal by signBlob."""
    match = re.search(r"/serviceAccounts/(\S+):signBlob.*? status code: 40[034]", error)
    if not match:
        return None
    account = match[1]
    needs = (
        "the permission iam.serviceAccounts.signBlob on itself, as in the role "
        "roles/iam.serviceAccountTokenCreator, and the Service Account Credentials API enabled"
    )
    if account.endswith(".gserviceaccount.com"):
        return f"without a key, {account} needs {needs}"
    return f"{account} is no Google service account; link the pod's to one that has {needs}"


def _credentials_for(url: str) -> _Credentials | None:
    """Find the credentials that obstore would read. It reports an unreadable file itself."""
    if not url.startswith("gs://"):
        return None
    with suppress(OSError, ValueError):
        if key := os.environ.get(_KEY_VARIABLE):
            return _typed(f"${_KEY_VARIABLE}", key.encode())
        if file := _file():
            return _typed(str(file), file.read_bytes())
    return None


def _file() -> Path | None:
    for variable in _KEY_FILE_VARIABLES:
        if name := os.environ.get(variable):
            return Path(name)
    if os.environ.get("GOOGLE_BEARER_TOKEN"):
        return None
    if name := os.environ.get(_FILE_VARIABLE):
        return Path(name)
    return Path(home, _GCLOUDS_FILE) if (home := os.environ.get("HOME")) else None


def _typed(source: str, content: bytes) -> _Credentials | None:
    match json.loads(content):
        case {"type": str(kind)}:
            return _Credentials(source, kind)
    return None
