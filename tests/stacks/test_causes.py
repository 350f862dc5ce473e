"""In a real job with no annotation, a slow function on one rank is named, with default options."""

import json

import pytest

from tests.support.processes import xbaton
from tests.support.training_checks import WARM_ITERATIONS, errors_of
from tests.support.training_job import Case, TrainingJob

SLOW_RANK = 1


def two_ranks(name, environment, command, *, uses_torchrun=True):
    return Case(name, name, environment, (), command, "", ranks=2, uses_torchrun=uses_torchrun)


CASES = [
    two_ranks("transformers", "transformers", "train_transformers.py"),
    two_ranks("fsdp2", "torch-newest", "train_torch.py --parallel fsdp2"),
    two_ranks("flax", "flax", "train_flax_ranks.py", uses_torchrun=False),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_slow_function_on_one_rank_is_named(case, cluster):
    agent = cluster.agent()
    variables = {"JOB_SLOW_RANK": str(SLOW_RANK)}
    job = TrainingJob(cluster, case, socket=agent.socket, variables=variables)
    assert job.wait_for_iterations(WARM_ITERATIONS), job.output
    result = cluster.capture(agent, "--wait", "30s", duration=None)
    assert result.status == 0, f"{errors_of(result)}\nThe job said:\n{job.output}"
    assert job.end() == 0, job.output

    (slow,) = [source["name"] for source in result.sources if source["rank"] == SLOW_RANK]
    report = json.loads(xbaton("analyze", result.root, "--json").stdout)
    blaming = [finding for finding in report["findings"] if finding["sources"]]
    assert blaming, report
    assert (blaming[0]["kind"], blaming[0]["sources"]) == ("slow_rank", [slow])
    place = blaming[0]["where"][0]
    assert (place["function"], place["file"]) == ("tokenize_again", "logbook.py")
