"""A comparison's page as one file, which needs no daemon and no network."""

from dataclasses import asdict

from xbaton._model.manifest import Manifest
from xbaton._web.pages import build_page
from xbaton_xspace._analysis.diff.changes import Diff


def diff_html(
    changes: Diff,
    before: str,
    after: str,
    manifests: tuple[Manifest | None, Manifest | None] = (None, None),
) -> str:
    """`before` and `after` title the sides. With `manifests`, it says how they were captured."""
    sides = [
        # The page shows nothing of the hosts, and there may be thousands.
        {"title": title, "manifest": it and it.model_dump(mode="json", exclude={"hosts"})}
        for title, it in zip((before, after), manifests, strict=True)
    ]
    data = {"changes": asdict(changes), "sides": sides}
    return build_page("compare_file", connect_src="'none'", data=data).html
