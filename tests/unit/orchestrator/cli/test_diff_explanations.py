"""What `xbaton diff` says of a change: its cause, the findings, and what casts doubt on it."""

import json
from dataclasses import asdict, replace

import pytest

from tests.support.cli import invoke
from tests.support.processes import free_address
from tests.support.reports import ALL_REDUCE, LINE, STARVED, busy_process, report_on
from xbaton._model.manifest import Manifest
from xbaton._traces.mismatches import capture_mismatches
from xbaton_xspace._analysis.diff.comparing import compare
from xbaton_xspace._analysis.diff.pairs import IncomparableError
from xbaton_xspace._analysis.report import HistoryReport, KernelCost, LineCost, StepCost

SESSION_ID = "20260131-120000-abcde"


def job(*loads_ms, transfer_ms=5, findings=(), prefix="w"):
    """Ranks in lock-step, each of which loads for its own time, and then computes for 40 ms."""
    step_ms = max(loads_ms) + 40 + transfer_ms
    sources = [
        replace(
            busy_process(rank),
            name=f"{prefix}{rank}",
            step_ms=step_ms,
            wait_ms=step_ms - 40 - ms,
            costs=[StepCost("op", "gemm", 40, 1), StepCost("scope", "load", ms, 1)],
            lines=[LineCost(LINE, ms, 0)],
        )
        for rank, ms in enumerate(loads_ms)
    ]
    report = report_on(*sources, findings=findings, collectives=[ALL_REDUCE])
    return replace(report, verdict="healthy")


def diff(before, after):
    return compare(before, after, 0.05)


def altered(report, **changes):
    return replace(report, sources=[replace(each, **changes) for each in report.sources])


def slow_rank(*names):
    return replace(STARVED, kind="slow_rank", sources=[*names], text=f"{names} are slow.")


@pytest.mark.parametrize(
    ("before", "after", "outcome", "cause"),
    [
        (
            job(30, 30),
            job(30, 90),
            "slower",
            (
                "w1 spends 60 ms more a step in load; in your own code, 60 ms more a step in "
                "collate, data.py."
            ),
        ),
        (
            job(30, 90),
            job(30, 30),
            "faster",
            (
                "w1 spends 60 ms less a step in load; in your own code, 60 ms less a step in "
                "collate, data.py."
            ),
        ),
        (
            job(30, 30),
            job(30, 30, transfer_ms=45),
            "slower",
            (
                "Most of the change is in collectives, which went from 5 ms to 45 ms a step, and "
                "not in any source's own work."
            ),
        ),
        (job(30, 30), job(30, 32), "same", None),
    ],
)
def test_the_cause_names_the_source_and_its_code(before, after, outcome, cause):
    changes = diff(before, after)
    assert (changes.outcome, changes.cause) == (outcome, cause)


@pytest.mark.parametrize(
    ("op", "named"),
    [
        ("collate (data.py:8)", "collate (data.py:8)"),
        ("$data.py:8 collate", "$data.py:8 collate"),
        ("collate", "collate, data.py"),
        (
            "collate (lib.py:8)",
            "collate (lib.py:8); in your own code, 60 ms more a step in collate, data.py",
        ),
    ],
)
def test_the_cause_names_a_function_only_once(op, named):
    sides = (altered(job(ms), costs=[StepCost("scope", op, ms, 1)]) for ms in (30, 90))
    assert diff(*sides).cause == f"w0 spends 60 ms more a step in {named}."


def test_a_rank_that_grew_most_but_still_waits_is_not_the_cause():
    cause = diff(job(10, 100), job(90, 130)).cause
    assert (cause.startswith("w1 spends 30 ms more"), "w0" in cause) == (True, False)


def test_a_change_that_all_ranks_share_is_not_put_on_one():
    assert diff(job(*[30] * 8), job(*[60] * 8)).cause.endswith("4 others changed about as much.")


def test_a_function_whose_few_samples_may_differ_by_chance_is_not_named():
    changes = diff(*(altered(job(ms, ms), step_count=5) for ms in (10, 20)))
    assert [each.is_clear for each in changes.lines] == [False]
    assert changes.cause.startswith("w0 spends 10 ms more a step in load. ")


def test_findings_are_matched_by_kind_and_rank_although_the_hosts_changed():
    before = job(30, 30, 30, findings=[slow_rank("w0"), slow_rank("w1"), STARVED])
    after = job(30, 30, 30, prefix="x", findings=[STARVED, slow_rank("x1"), slow_rank("x2")])
    sides = ((each.before, each.after) for each in diff(before, after).findings)
    assert [[it and it.sources for it in each] for each in sides] == [
        [None, ["x2"]],
        [["w0"], None],
        [[], []],
        [["w1"], ["x1"]],
    ]


@pytest.mark.parametrize(
    ("after", "warning"),
    [
        (altered(job(10, 10), costs=[StepCost("op", "conv", 40, 1)]), "may be different jobs"),
        (
            job(10, 10, findings=[replace(STARVED, kind="hang", text="It hangs.")]),
            "after: It hangs",
        ),
        (altered(job(10, 10), history=HistoryReport("running", 9, *[None] * 4, [])), "diagnosis"),
    ],
)
def test_sides_that_are_not_alike_are_never_called_faster(after, warning):
    changes = diff(job(30, 30), after)
    assert (changes.outcome, changes.cause) == ("unclear", None)
    assert [warning in each for each in changes.warnings] == [True]
    assert changes.warnings[0] in changes.notes


def test_one_new_op_that_takes_most_of_a_step_is_still_the_same_job():
    before = job(30, 30)
    costs = [StepCost("op", "checksum", 900, 1), *before.sources[0].costs]
    changes = diff(before, altered(before, costs=costs, step_ms=975))
    assert (changes.warnings, "900 ms more a step in checksum" in changes.cause) == ([], True)


def test_ranks_that_only_one_side_has_are_named():
    (warning,) = diff(job(30, 30), job(30, 30, 30, 30)).warnings
    assert warning.startswith("left out: 2 sources only after (w2 and w3)")


def test_jobs_that_share_no_rank_and_differ_in_size_are_refused():
    with pytest.raises(IncomparableError, match=r"differ in number \(2 and 3\)"):
        diff(job(30, 30), altered(job(30, 30, 30, prefix="x"), rank=None))


@pytest.mark.parametrize("load_ms", [5, 90])
def test_single_steps_show_what_changed_but_decide_nothing(load_ms):
    changes = diff(*(altered(job(ms, ms), step_count=1) for ms in (30, load_ms)))
    assert (changes.outcome, [each.name for each in changes.ops]) == ("unclear", ["load"])
    assert changes.notes[0].startswith("one step cannot tell")


def kernels_of_a_large_job(**times_ms):
    kernels = [KernelCost(name, None, None, 1, ms) for name, ms in times_ms.items()]
    return altered(job(*[30] * 700), kernels=kernels)


def test_a_kernel_that_only_just_entered_a_cut_list_is_no_change():
    before, after = (
        kernels_of_a_large_job(a=20, b=15, c=10),
        kernels_of_a_large_job(a=20, b=15, d=11),
    )
    assert diff(before, after).kernels == []


def saved(folder, *reports):
    paths = [folder / f"{number}.json" for number in range(len(reports))]
    for path, report in zip(paths, reports, strict=True):
        path.write_text(json.dumps(asdict(report)))
    return paths


def test_a_kernel_that_a_cut_list_lacked_is_not_shown_as_0(tmp_path):
    before, after = (
        kernels_of_a_large_job(a=20, b=15, c=10),
        kernels_of_a_large_job(d=40, a=20, b=15),
    )
    row = invoke("diff", *saved(tmp_path, before, after)).stdout.splitlines()[-1]
    assert " ".join(row.split()[2:]) == "< 10 ms 40 ms +30 ms at least"


@pytest.mark.parametrize(
    ("after", "warning"),
    [
        ({"id": "a"}, "both sides are session a"),
        ({"group": "eval"}, "different groups, train and eval"),
        ({"options": {"profiler_options": {"python_tracer_level": 1}}}, "level went from 0 to 1"),
    ],
)
def test_sessions_that_were_captured_differently_get_a_warning(after, warning):
    options = {"profiler_options": {"python_tracer_level": 0}}
    before = Manifest(id="a", group="train", options=options)
    (found,) = capture_mismatches(before, before.model_copy(update={"id": "b", **after}))
    assert warning in found


def test_the_printed_diff_has_the_cause_and_the_new_finding(tmp_path):
    paths = saved(tmp_path, job(30, 30), job(30, 90, findings=[slow_rank("w1")]))
    _, cause, _, finding, *_ = invoke("diff", *paths).stdout.splitlines()
    assert (cause[:20], finding) == ("w1 spends 60 ms more", "New: ('w1',) are slow.")


def test_a_page_is_written_beside_the_json_and_leaves_the_exit_status_alone(tmp_path):
    paths, page = saved(tmp_path, job(30, 30), job(30, 90)), tmp_path / "diff.html"
    done = invoke("diff", *paths, "--json", "--html", page)
    assert (done.returncode, json.loads(done.stdout)["cause"] in page.read_text()) == (1, True)


@pytest.mark.parametrize(
    ("page", "cause"), [("a.txt", "must end in .html"), ("x/a.html", "folder")]
)
def test_a_page_that_cannot_be_written_is_refused(tmp_path, page, cause):
    done = invoke("diff", *saved(tmp_path, job(30), job(30)), "--html", tmp_path / page)
    assert (done.returncode, cause in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("word", "has_flag", "status", "message"),
    [
        ("latest", False, 0, "note: latest is read as the path ./latest"),
        ("latest", True, 2, "error: latest is both a path here and a session's id"),
        ("./latest", True, 0, ""),
        ("20260131", True, 2, "error: 20260131 is neither a path here, nor a whole session id"),
        (
            SESSION_ID,
            False,
            2,
            f"error: {SESSION_ID} is no path here: cannot reach the coordinator",
        ),
    ],
)
def test_a_word_that_may_be_a_path_or_an_id_is_explained(tmp_path, word, has_flag, status, message):
    baseline, other = saved(tmp_path, job(30), job(30))
    other.rename(tmp_path / "latest")
    url = f"http://{free_address()}"
    flags = ["--coordinator", url] * has_flag
    done = invoke("diff", baseline, word, *flags, env={"XBATON_COORDINATOR": url}, cwd=tmp_path)
    assert (done.returncode, done.stderr[: len(message) or None]) == (status, message)


def test_two_paths_need_no_valid_daemon(tmp_path):
    done = invoke("diff", *saved(tmp_path, job(30), job(30)), env={"XBATON_COORDINATOR": "ftp://"})
    assert done.returncode == 0
