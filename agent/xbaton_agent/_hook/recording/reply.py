"""What a capture hands to the agent: its answer, and the files that go with it."""

from __future__ import annotations

import os

from xbaton_agent._hook.journal import Entries
from xbaton_agent._hook.scratch import descriptor_holding
from xbaton_agent._hook.wire import JOURNAL, RUN_METADATA

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    from xbaton_agent._hook.refusal import RefusalError
    from xbaton_agent._hook.scratch import Scratch

    Send = Callable[[Mapping[str, object], Sequence[int]], None]


class Result:
    def __init__(self, order_id: int) -> None:
        self.values: dict[str, object] = {"id": order_id}
        self.warnings: list[str] = []
        self.files: dict[str, int] = {}
        """Descriptors, by the kind of their file."""
        self.entries = Entries()

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def fail(self, refusal: RefusalError) -> None:
        self.values.update(status=refusal.status, error=str(refusal))

    def write_journal(self, scratch: Scratch) -> None:
        if "error" not in self.values:
            with scratch as folder:
                for kind, blocks in (
                    (JOURNAL, self.entries.as_lines()),
                    (RUN_METADATA, self.entries.run_metadata_blocks()),
                ):
                    self.files[kind] = descriptor_holding(folder, kind, blocks)

    def hand_over(self, send: Send) -> None:
        warnings, self.entries = self.warnings + self.entries.warnings, Entries()
        answer = {**self.values, "warnings": warnings, "files": list(self.files)}
        send(answer, list(self.files.values()))
        for descriptor in self.files.values():
            os.close(descriptor)
