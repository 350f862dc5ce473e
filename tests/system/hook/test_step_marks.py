"""Steps that Keras and JAX's annotation mark, with no change to the job."""

import sys

import pytest

from tests.support.hooked import record_steps
from tests.support.processes import HERE
from tests.support.traces import events_of, load


def capture_steps(cluster, kind):
    agent = cluster.agent()
    job = cluster.run(sys.executable, HERE / "eventful_job.py", kind, socket=agent.socket)
    job.wait_until_ready()
    agent.wait_for_sources()
    result = record_steps(cluster, job, agent, 4)
    assert (result.status, result.sources[0]["steps"]) == (0, 4)
    return result.manifest["first_step"], events_of(load(result.files[0]))


def test_jax_steps_are_its_leading_annotations_under_the_jobs_own_numbers(cluster):
    first, events = capture_steps(cluster, "jax_steps")
    marked = [event for event in events if "step_num" in event.stats and event.name != "evaluate"]
    assert first > 5000
    assert [(event.name, int(event.stats["step_num"])) for event in marked] == [
        ("train", number) for number in range(first, first + 4)
    ]


@pytest.mark.heavy
def test_keras_steps_are_the_batches_of_fit(cluster):
    _, events = capture_steps(cluster, "keras_fit")
    names = [event.name for event in events]
    assert (names.count("batch"), names.count("step")) == (4, 4)
