"""Reading an AdmissionReview, and answering it. The answer always lets the pod in."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Literal

import msgspec

from xbaton._daemon.config.injector import Injector
from xbaton._daemon.injector.patches import json_patch
from xbaton._inject.admitting import Review, review_pod
from xbaton._inject.limit_ranges import NamespaceLimits
from xbaton._inject.pod import Json
from xbaton._inject.sidecar import Sidecar
from xbaton_core.logs import log

NO_SIDECAR = "xbaton adds no sidecar"

# It becomes part of a URL.
_Namespace = Annotated[str, msgspec.Meta(pattern=r"\A[a-z0-9-]{0,63}\Z")]


class Outcome(StrEnum):
    INJECTED = "injected"
    REFUSED = "refused"
    """The sidecar could harm the pod."""
    SKIPPED = "skipped"
    """The pod has the sidecar already, or opts out."""
    FAILED = "failed"


class _Kind(msgspec.Struct):
    kind: str
    group: str = ""


class Request(msgspec.Struct, rename="camel"):
    uid: str
    kind: _Kind
    operation: str
    namespace: _Namespace = ""
    dry_run: bool = False
    object: Json | None = None

    @property
    def new_pod(self) -> Json | None:
        """The pod that is being created. Containers cannot be added to one that exists."""
        is_new_pod = self.kind == _Kind("Pod") and self.operation == "CREATE"
        return self.object if is_new_pod and self.namespace else None


class _AdmissionReview(msgspec.Struct, rename="camel"):
    api_version: Literal["admission.k8s.io/v1"]
    request: Request


@dataclass(frozen=True, slots=True)
class Answer:
    request: Request
    outcome: Outcome
    body: str
    needs_event: bool


@dataclass(frozen=True, slots=True)
class Reviewer:
    config: Injector
    token_secret: str
    limits: Mapping[str, NamespaceLimits]

    def answer(self, body: bytes) -> Answer:
        """Raise ValueError if `body` is no AdmissionReview."""
        try:
            request = msgspec.json.decode(body, type=_AdmissionReview).request
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(str(error)) from None
        try:
            pod = request.new_pod
            review = self.review(pod, request.namespace) if pod else Review()
            outcome, fields = self._decide(pod, review)
        except Exception:  # A fault of ours must not keep a pod from running.
            log.exception("A pod could not be reviewed.", namespace=request.namespace)
            warning = f"{NO_SIDECAR}: it could not review the pod; see the coordinator's log"
            review, outcome, fields = Review(), Outcome.FAILED, {"warnings": [warning]}
        response = {"uid": request.uid, "allowed": True, **fields}
        envelope = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        text = json.dumps({**envelope, "response": response})
        return Answer(request, outcome, text, needs_event=bool(review.refusal or review.gap))

    def review(self, pod: Json, namespace: str) -> Review:
        wanted = self.config.sidecar
        sidecar = Sidecar(
            image=wanted.image,
            port=wanted.port,
            targets=(),
            token_secret=self.token_secret,
            tls_secret=wanted.tls_secret,
            quota_bytes=wanted.quota,
            memory_bytes=wanted.memory,
        )
        limits, is_allowed = self.limits.get(namespace), self.config.allow_outside_stacks
        return review_pod(pod, sidecar, limits, allow_outside_stacks=is_allowed)

    def _decide(self, pod: Json | None, review: Review) -> tuple[Outcome, Json]:
        """Return the outcome, and the response's patch and warnings."""
        texts = [f"{NO_SIDECAR}: {review.refusal}"] if review.refusal else []
        texts += [f"xbaton: {warning}" for warning in review.warnings]
        # A warning becomes an HTTP header, and the API server drops one with a line break.
        fields: Json = {"warnings": [" ".join(text.split()) for text in texts]} if texts else {}
        if review.patched is None:
            return Outcome.REFUSED if review.refusal else Outcome.SKIPPED, fields
        self._add_pull_secrets(review.patched["spec"])
        patch = base64.b64encode(json.dumps(list(json_patch(pod, review.patched))).encode())
        return Outcome.INJECTED, {**fields, "patchType": "JSONPatch", "patch": patch.decode()}

    def _add_pull_secrets(self, spec: Json) -> None:
        own = spec.get("imagePullSecrets") or []
        ours = [{"name": name} for name in self.config.sidecar.image_pull_secrets]
        if missing := [each for each in ours if each not in own]:
            spec["imagePullSecrets"] = [*own, *missing]
