"""Operator counts do not depend on the frames' size or on the machine's load, so they can be tested."""

import pytest

from benchmarks.training_step import count, make_steps


def test_the_step_gives_the_plain_forms_loss_from_a_tenth_of_the_calls():
    steps = make_steps(
        ["dataset.resolution_hw=[64,64]", "batch_size.train=8", "dataset.sequence_length=21"], "cpu", "32"
    )
    assert float(steps["tapetum"]()) == pytest.approx(float(steps["plain"]()), rel=1e-4)
    plain, ours = count(steps["plain"]), count(steps["tapetum"])
    assert 10 * ours.calls <= plain.calls
    assert plain.host_reads and not ours.host_reads
