"""The answer to the agent's order to record, and the files that go with it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from json import dumps

from xbaton_agent._hook.journal import JournalEntries
from xbaton_agent._hook.refusal import NoTraceError
from xbaton_agent._hook.scratch import ScratchFolder, write_for_agent
from xbaton_agent._hook.wire import JOURNAL, RUN_METADATA, SAMPLES

Send = Callable[[Mapping[str, object], Sequence[int]], None]


class CaptureReply:
    def __init__(self, order_id: int) -> None:
        self.values: dict[str, object] = {"id": order_id}
        self.warnings: list[str] = []
        self.files: dict[str, int] = {}
        """File descriptors, by the kinds of file in wire.py."""
        self.entries = JournalEntries()

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def fail(self, error: NoTraceError) -> None:
        self.values.update(status=error.status, error=str(error))

    def write_journal(self, scratch: ScratchFolder) -> None:
        if "error" not in self.values:
            with scratch as folder:
                lines, blocks = self.entries.as_lines(), self.entries.run_metadata_blocks()
                self.files[JOURNAL] = write_for_agent(folder, JOURNAL, lines)
                self.files[RUN_METADATA] = write_for_agent(folder, RUN_METADATA, blocks)

    def write_samples(
        self, scratch: ScratchFolder, memory: Mapping[str, int], lines: Iterator[bytes]
    ) -> None:
        if "error" not in self.values:
            with scratch as folder:
                lines = chain([dumps(memory).encode() + b"\n"], lines)
                self.files[SAMPLES] = write_for_agent(folder, SAMPLES, lines)

    def send(self, send: Send) -> None:
        warnings, self.entries = self.warnings + self.entries.warnings, JournalEntries()
        answer = {**self.values, "warnings": warnings, "files": list(self.files)}
        send(answer, list(self.files.values()))
        for descriptor in self.files.values():
            os.close(descriptor)
