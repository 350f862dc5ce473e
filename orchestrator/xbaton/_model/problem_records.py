"""How a manifest stores problems: each as a sentence, and beside that as a code with values."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from enum import StrEnum
from typing import TYPE_CHECKING, Self

from pydantic import BaseModel

from xbaton_core.problems import Problem, relayed


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"


class ProblemRecord(BaseModel, frozen=True):
    """An entry of `errors`, `warnings` or `notes`, for programs to read."""

    severity: Severity
    code: str
    subject: str | None
    values: dict[str, int | str | Problem]
    text: str

    @classmethod
    def of(cls, severity: Severity, problem: Problem, subject: str | None) -> Self:
        code, values = problem.code, problem.values
        return cls(severity=severity, code=code, subject=subject, values=values, text=str(problem))

    @property
    def problem(self) -> Problem:
        """The record as a Problem. An unknown code, such as a newer release's, keeps its text."""
        with suppress(KeyError, OverflowError):
            (problem := Problem(self.code, self.values)).worded()
            return problem
        return relayed(self.text)


class ProblemLists:
    """Methods for a record with `errors`, `warnings` and `problems`, which keep those in step."""

    if TYPE_CHECKING:
        errors: list[str]
        warnings: list[str]
        problems: list[ProblemRecord]

    def report(self, severity: Severity, *problems: Problem) -> None:
        if problems:
            subject = getattr(self, "name", None)
            self.add_records(ProblemRecord.of(severity, problem, subject) for problem in problems)

    def warn(self, *problems: Problem) -> None:
        self.report(Severity.WARNING, *problems)

    def add_records(self, records: Iterable[ProblemRecord]) -> None:
        """Add records, one per sentence. The lists are replaced, as copies may share them."""
        if new := list(records):
            self.replace_records([*self.records(), *new])

    def records(self, *severities: Severity) -> list[ProblemRecord]:
        """Return a record for each sentence, even one that an earlier release stored alone."""
        known = {(record.severity, record.text): record for record in self.problems}
        return [
            known.get((severity, text)) or ProblemRecord.of(severity, relayed(text), None)
            for severity in severities or Severity
            for text in getattr(self, f"{severity}s", ())
        ]

    def replace_records(self, records: Iterable[ProblemRecord]) -> None:
        self.problems = list({(each.severity, each.text): each for each in records}.values())
        for severity in Severity:
            if hasattr(self, field := f"{severity}s"):
                setattr(self, field, [p.text for p in self.problems if p.severity is severity])

    def reword(self, terms: Mapping[str, str]) -> None:
        """Reword each sentence with other names for the flags, keeping a `subject: ` prefix."""
        records = []
        for record in self.records():
            problem, is_own = record.problem, record.subject in (None, getattr(self, "name", None))
            prefix = "" if is_own or problem.code != record.code else f"{record.subject}: "
            text = prefix + problem.worded_with(terms)
            records.append(record.model_copy(update={"text": text}))
        self.replace_records(records)
