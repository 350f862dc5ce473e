"""The webhook's listener. It has no authentication, as the API server offers none by default.

So nothing in an answer is secret, and a request can make the daemon do only a bounded amount.
"""

import asyncio
import ssl
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from importlib import import_module

from aiohttp import web
from prometheus_client import Counter, Gauge

from xbaton._daemon.api.listener import listening
from xbaton._daemon.config.injector import Injector
from xbaton._daemon.context import Context
from xbaton._daemon.injector.admission import Answer, Outcome, Reviewer
from xbaton._daemon.injector.limits import LimitRanges
from xbaton._daemon.injector.refusals import RefusalEvents
from xbaton._daemon.injector.tokens import TokenSecrets
from xbaton._model.destinations import local_path
from xbaton_core.address import Address
from xbaton_core.status import SetupError
from xbaton_core.tasks import with_helpers

# More than etcd stores of one object.
_MAX_BODY_BYTES = 2 << 20
_MAX_HELD_BYTES = 32 << 20
# The API server has given up by then.
_TIMEOUT_S = 30


class InjectorService:
    def __init__(self, context: Context) -> None:
        """Raise SetupError."""
        try:
            for library in "cryptography.x509", "kubernetes_asyncio.client":
                import_module(library)  # Now, or the first pod would wait for it.
        except ImportError:
            raise SetupError("injector: it needs: pip install 'xbaton[kubernetes]'") from None
        self._context = context
        self._secrets = TokenSecrets(context)
        self._limits = LimitRanges(context)
        self._events = RefusalEvents(self._reviewer, context.metrics)
        # Not the loop's pool, in which a pod would queue behind slow disks.
        self._thread = ThreadPoolExecutor(1, "injector")
        self._held_bytes = 0
        registry = context.metrics.registry
        self._outcomes = Counter(
            "xbaton_injections", "Pods that the webhook reviewed.", ["outcome"], registry=registry
        )
        for outcome in Outcome:  # Or `increase` would miss each one's first.
            self._outcomes.labels(outcome)
        self._expiry = Gauge(
            "xbaton_injector_certificate_expiry_timestamp_seconds",
            "When the webhook's certificate expires.",
            registry=registry,
        )
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.load_certificate()

    def load_certificate(self) -> None:
        """Serve new connections with the files as they are now, or raise SetupError."""
        from cryptography import x509

        settings = self._context.settings
        settings.load_certificate(self._tls, "injector")
        path = local_path(settings.base, self._config.cert_file)
        try:
            certificate = x509.load_pem_x509_certificate(path.read_bytes())
        except (OSError, ValueError) as error:
            raise SetupError(f"injector: {path}: cannot read its expiry ({error})") from None
        self._expiry.set(certificate.not_valid_after_utc.timestamp())

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[Address]:
        """Answer the API server, and yield the address with the port that was bound."""
        app = web.Application()
        app.router.add_post("/inject", self._handle)
        asked = Address.parse(self._config.listen, any_port=True)
        with self._thread:
            async with listening(app, asked, self._tls) as address:
                yield address

    async def run(self) -> None:
        await with_helpers(self._secrets.run(), self._events.run(), self._limits.run())

    @property
    def _config(self) -> Injector:
        config = self._context.settings.config.injector
        assert config, "a reload cannot remove the section"
        return config

    def _reviewer(self) -> Reviewer:
        return Reviewer(self._config, self._secrets.name, self._limits.by_namespace)

    async def _handle(self, request: web.Request) -> web.Response:
        """After any error here, the webhook's failurePolicy admits the pod as it is."""
        try:
            async with asyncio.timeout(_TIMEOUT_S), self._body_of(request) as body:
                loop = asyncio.get_running_loop()
                answer = await loop.run_in_executor(self._thread, self._reviewer().answer, body)
                if not answer.request.dry_run:
                    await self._act_on(answer)
        except TimeoutError:
            raise web.HTTPRequestTimeout from None
        except (ValueError, ConnectionError, web.RequestPayloadError):
            raise web.HTTPBadRequest(
                text="send an AdmissionReview of admission.k8s.io/v1"
            ) from None
        return web.json_response(text=answer.body)

    @asynccontextmanager
    async def _body_of(self, request: web.Request) -> AsyncIterator[bytes]:
        """Read a body, and count it against the memory of all requests until the block ends."""
        body = bytearray()
        try:
            while block := await request.content.readany():
                body += block
                self._held_bytes += len(block)
                if len(body) > _MAX_BODY_BYTES:
                    raise web.HTTPRequestEntityTooLarge(_MAX_BODY_BYTES, len(body))
                if self._held_bytes > _MAX_HELD_BYTES:
                    raise web.HTTPServiceUnavailable
            yield bytes(body)
        finally:
            self._held_bytes -= len(body)

    async def _act_on(self, answer: Answer) -> None:
        request = answer.request
        self._outcomes.labels(answer.outcome).inc()
        if answer.outcome is Outcome.INJECTED:
            await self._secrets.provide(request.namespace)
        if answer.needs_event and request.object:
            self._events.note(request.namespace, request.object)
