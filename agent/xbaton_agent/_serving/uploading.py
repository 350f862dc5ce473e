"""Sending a spooled trace straight to object storage, through a URL that the coordinator signed."""

import asyncio
import base64
import hashlib
import re
import threading
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing

from xbaton_agent._capture.capture import Capture
from xbaton_agent._serving.fetching import Corrected, corrected, pulses
from xbaton_core.tasks import in_thread
from xbaton_protos.agent_pb2 import UploadReport, UploadRequest
from xbaton_xspace._format.pieces import read_blocks, size_of
from xbaton_xspace._format.verify import verify

_TIMEOUT_S = 10
_PAUSES_S = (0, 0.5, 2)


async def upload(capture: Capture, request: UploadRequest) -> AsyncGenerator[UploadReport, None]:
    """Yield the progress, and last a report with `stored` or `failure`."""
    put = _Put(request.url)

    async def work() -> UploadReport:
        async with corrected(capture, request.trace) as trace:
            if request.verify and trace.outline:
                await in_thread(verify, trace.data, trace.outline)
            if failure := await in_thread(put.send, trace):
                return UploadReport(failure=failure)
            return _describe(trace)

    task = asyncio.create_task(work(), name="upload")
    async with aclosing(pulses(task)) as waiting:
        try:
            async for _ in waiting:
                yield UploadReport(position=put.position)
        finally:
            put.cancelled.set()
    yield task.result()


def _describe(trace: Corrected) -> UploadReport:
    report = UploadReport(stored=True, position=size_of(trace.pieces))
    if outline := trace.outline:
        report.planes, report.devices = outline.active_planes, outline.active_devices
        report.errors.extend(outline.header.errors)
        report.warnings.extend(outline.header.warnings)
    return report


class _Put:
    def __init__(self, url: str) -> None:
        self.position = 0
        self.cancelled = threading.Event()
        self._url = url

    def send(self, trace: Corrected) -> str | None:
        """Return why it failed, if it did. That never quotes the URL, which is a credential."""
        from http.client import HTTPException
        from urllib.error import HTTPError
        from urllib.request import Request, urlopen

        if not re.match("https?://", self._url):
            return "the URL is not http or https"
        # The storage refuses a body that does not match this.
        digest = hashlib.md5(usedforsecurity=False)
        for block in read_blocks(trace.data, trace.pieces):
            digest.update(block)
        headers = {
            "Content-Length": str(size_of(trace.pieces)),
            "Content-MD5": base64.b64encode(digest.digest()).decode(),
            "Content-Type": "application/octet-stream",
        }
        failure = "it was cancelled"
        for pause_s in _PAUSES_S:
            if self.cancelled.wait(pause_s):
                break
            try:
                request = Request(self._url, self._body(trace), headers, method="PUT")
                with urlopen(request, timeout=_TIMEOUT_S):
                    return None
            except HTTPError as error:
                error.close()
                failure = f"the storage answered {error.code} {error.reason}"
                if error.code < 500 and error.code not in (400, 408, 429):
                    break
            except (OSError, HTTPException, ValueError) as error:
                cause = getattr(error, "reason", error)
                failure = getattr(cause, "strerror", None) or type(cause).__name__
                if not self.position:  # It cannot be reached, and the coordinator can.
                    break
        return failure

    def _body(self, trace: Corrected) -> Iterator[bytes]:
        self.position = 0
        for block in read_blocks(trace.data, trace.pieces):
            if self.cancelled.is_set():
                raise ConnectionAbortedError
            self.position += len(block)
            yield block
