"""What a stack shows. Thousands of ranks have the same few, so each is read only once."""

from functools import cached_property, lru_cache

from xbaton_core.history.stacks import is_in_hook, waits_in
from xbaton_protos.history_pb2 import Frame, Look
from xbaton_xspace._analysis.reduce.history.places import own_places, place_of
from xbaton_xspace._analysis.report import Place


class Scene:
    """A look, apart from its time and its groups. `folder` is that of the job's script."""

    def __init__(self, look: Look, folder: str) -> None:
        self.look, self.folder = look, folder

    @cached_property
    def places(self) -> tuple[Place, ...]:
        """The job's own frames, the innermost first."""
        return tuple(own_places(self.look.stack, self.folder))

    @cached_property
    def waits_in(self) -> str | None:
        """What the stack shows the process to wait in. One that is stopped waits for nobody."""
        return waits_in(self.look) if self.look.state != Look.STOPPED else None

    @cached_property
    def is_disabled(self) -> bool:
        """Whether the process is stopped, or holds the GIL."""
        look = self.look
        is_locked = look.state == Look.SILENT and (look.holds_gil or not look.stack)
        return look.state == Look.STOPPED or (is_locked and not self.waits_in)

    @cached_property
    def is_in_hook(self) -> bool:
        return is_in_hook(self.look.stack)

    def place(self, frame: Frame) -> Place:
        return place_of(frame, self.folder)


@lru_cache(4096)
def unpack_scene(packed: bytes, folder: str) -> Scene:
    return Scene(Look.FromString(packed), folder)
