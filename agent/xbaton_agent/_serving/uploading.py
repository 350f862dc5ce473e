"""Sending a spooled trace straight to object storage, through a URL that the coordinator signed."""

import asyncio
import base64
import hashlib
import re
import threading
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from functools import partial

from xbaton_agent._capture.capture import SessionState
from xbaton_agent._serving.fetching import AlignedTrace, heartbeats, open_aligned
from xbaton_core.retry import retry
from xbaton_core.tasks import in_thread
from xbaton_protos.agent_pb2 import UploadReport, UploadRequest
from xbaton_xspace._format.pieces import read_blocks, size_of
from xbaton_xspace._format.verify import verify

_TIMEOUT_S = 10
_RETRY_PAUSES_S = (0.5, 2)


async def upload(
    capture: SessionState, request: UploadRequest
) -> AsyncGenerator[UploadReport, None]:
    """Yield the progress, and last a report with `stored` or `failure`."""
    put = _Put(request.url)

    async def work() -> UploadReport:
        async with open_aligned(capture, request.trace) as trace:
            if request.verify and trace.outline:
                await in_thread(verify, trace.data, trace.outline)
            try:
                attempt = partial(in_thread, put.send, trace)
                await retry(attempt, _PutError, _RETRY_PAUSES_S, lambda error: error.may_retry)
            except _PutError as error:
                return UploadReport(failure=str(error))
            return _success_report(trace)

    task = asyncio.create_task(work(), name="upload")
    async with aclosing(heartbeats(task)) as waiting:
        try:
            async for _ in waiting:
                yield UploadReport(position=put.position)
        finally:
            put.cancelled.set()
    yield task.result()


def _success_report(trace: AlignedTrace) -> UploadReport:
    report = UploadReport(stored=True, position=size_of(trace.pieces))
    if outline := trace.outline:
        report.planes, report.devices = outline.active_planes, outline.active_devices
        report.errors.extend(outline.header.errors)
        report.warnings.extend(outline.header.warnings)
    return report


class _PutError(Exception):
    """Its message never quotes the URL, which is a credential."""

    def __init__(self, message: str, *, may_retry: bool) -> None:
        super().__init__(message)
        self.may_retry = may_retry


class _Put:
    def __init__(self, url: str) -> None:
        self.position = 0
        self.cancelled = threading.Event()
        self._url = url

    def send(self, trace: AlignedTrace) -> None:
        from http.client import HTTPException
        from urllib.error import HTTPError
        from urllib.request import Request, urlopen

        if not re.match("https?://", self._url):
            raise _PutError("the URL is not http or https", may_retry=False)
        # The storage refuses a body that does not match this digest.
        digest = hashlib.md5(usedforsecurity=False)
        for block in read_blocks(trace.data, trace.pieces):
            digest.update(block)
        headers = {
            "Content-Length": str(size_of(trace.pieces)),
            "Content-MD5": base64.b64encode(digest.digest()).decode(),
            "Content-Type": "application/octet-stream",
        }
        try:
            request = Request(self._url, self._body(trace), headers, method="PUT")
            urlopen(request, timeout=_TIMEOUT_S).close()
        except HTTPError as error:
            error.close()
            failure = f"the storage answered {error.code} {error.reason}"
            may_retry = error.code >= 500 or error.code in (400, 408, 429)
            raise _PutError(failure, may_retry=may_retry) from None
        except (OSError, HTTPException, ValueError) as error:
            cause = getattr(error, "reason", error)
            failure = getattr(cause, "strerror", None) or type(cause).__name__
            # If no byte went out, the storage is unreachable, and the coordinator should fetch.
            raise _PutError(failure, may_retry=self.position > 0) from None

    def _body(self, trace: AlignedTrace) -> Iterator[bytes]:
        self.position = 0
        for block in read_blocks(trace.data, trace.pieces):
            if self.cancelled.is_set():
                raise ConnectionAbortedError
            self.position += len(block)
            yield block
