"""What `xbaton inject` does to a file's objects."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from xbaton._inject import trainjobs
from xbaton._inject.choices import Choices
from xbaton._inject.injecting import inject_pod, opts_out
from xbaton._inject.pod import Json, ManifestError, Metadata, Pod
from xbaton._inject.roles import role_of
from xbaton._inject.templates import (
    TRAIN_JOB,
    Template,
    describe,
    has_containers,
    kind_of,
    objects_in,
    templates_of,
)


@dataclass(slots=True)
class Injection:
    choices: Choices
    warnings: list[str] = field(default_factory=list)
    is_partial: bool = False
    """Whether some pod got neither the hook nor a target, so that its agent cannot record it."""

    def apply(self, documents: list[object]) -> None:
        """Edit the documents in place, or raise ManifestError."""
        objects = [each for document in documents for each in objects_in(document)]
        jobs = [each for each in objects if kind_of(each) == TRAIN_JOB]
        templates = [found for each in objects for found in self._templates_of(each)]
        self._check_names(templates)
        strays = [job for job in jobs if not any(trainjobs.uses(job, each) for each in templates)]
        lacks = [*map(_lack_of_runtime, strays)]
        if not templates:
            raise ManifestError([*lacks, *self.warnings, "it holds no pod and no pod template"][0])
        self.warnings += lacks
        self.is_partial |= bool(lacks)
        for template in templates:
            if own_jobs := [job for job in jobs if trainjobs.uses(job, template)]:
                self._inject_runtime(template, own_jobs)
            else:
                self._inject(template.where, template)

    def _templates_of(self, owner: Json) -> list[Template]:
        templates = list(templates_of(owner))
        if not all(each.is_of_known_kind for each in templates):
            doubt = "its kind is unknown; check that its operator leaves the commands as they are"
            self.warnings.append(f"{describe(owner)}: {doubt}")
        is_job = has_containers(owner) or kind_of(owner) == ("ray.io", "RayJob")
        if not templates and is_job and kind_of(owner) != TRAIN_JOB:
            self.warnings.append(
                f"{describe(owner)} is left as it is: no pod template was found in it"
            )
        return templates

    def _check_names(self, templates: list[Template]) -> None:
        names = set()
        for template in templates:
            with _at(template.where):
                names |= {each.name for each in Pod.read(template.body["spec"]).containers}
        if templates and (unknown := [n for n in self.choices.containers if n not in names]):
            known = ", ".join(sorted(names))
            raise ManifestError(f"no container is named {unknown[0]}; it has {known}")

    def _inject_runtime(self, template: Template, jobs: list[Json]) -> None:
        def needs_wrapper(job: Json) -> bool:
            with _at(describe(job)):
                return not trainjobs.has_pythonpath(job)

        # Jobs that may need the runtime's command to stay wrapped have the last word.
        for job in sorted(jobs, key=needs_wrapper):
            with trainjobs.overriding(job, template.body["spec"]):
                self._inject(describe(job), template, is_overridden=True)

    def _inject(self, where: str, template: Template, *, is_overridden: bool = False) -> None:
        spec = template.body["spec"]
        with _at(where):
            metadata, pod = Metadata.read(template.body.get("metadata") or {}), Pod.read(spec)
            if opts_out(metadata):
                self.warnings.append(f"{where} is left as it is: its label opts out")
                return
            choices = self.choices.with_annotations(metadata.annotations)
            if template.default_command and not pod.containers[0].words:
                spec["containers"][0]["command"] = template.default_command
            outcome = inject_pod(spec, metadata, template.role or role_of(metadata, pod), choices)
        self.is_partial |= not outcome.can_record
        notes = [*outcome.obstacles, *outcome.warnings]
        if pod.host_network and Pod.read(spec).agent:
            notes.append("with hostNetwork, only one agent on each node gets its port")
        if trainjobs.is_overridable(template) and not is_overridden and choices.pythonpath is None:
            notes.append(
                "a TrainJob with a command of its own gets no hook; "
                "inject the two in one file, or give --pythonpath"
            )
        self.warnings += [f"{where}: {note}" for note in notes]


def _lack_of_runtime(job: Json) -> str:
    kind, name = trainjobs.runtime_of(job)
    return (
        f"{describe(job)} takes its pods from the {kind} {name}; add that to the file "
        f"(kubectl get {kind} {name} -o yaml), or use the webhook"
    )


@contextmanager
def _at(where: str) -> Iterator[None]:
    try:
        yield
    except ManifestError as error:
        raise ManifestError(f"{where}: {error}") from None
