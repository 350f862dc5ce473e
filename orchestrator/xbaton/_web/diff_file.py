"""A comparison's page as one file, which needs no daemon and no network."""

from dataclasses import asdict

from xbaton._model.manifest import Manifest
from xbaton._web.pages import build_page
from xbaton_xspace._analysis.diff.changes import Diff

# The fields of a manifest that compare_sides.js shows.
_SHOWN = {"state", "start_ns", "created_ns", "group", "labels"}


def diff_html(
    changes: Diff,
    before: str,
    after: str,
    manifests: tuple[Manifest | None, Manifest | None] = (None, None),
) -> str:
    """`before` and `after` title the sides. With `manifests`, it says how they were captured."""
    sides = [
        {"title": title, "manifest": it and it.model_dump(mode="json", include=_SHOWN)}
        for title, it in zip((before, after), manifests, strict=True)
    ]
    data = {"changes": asdict(changes), "sides": sides}
    return build_page("compare_file", connect_src="'none'", data=data).html
