"""Every sounding is handed out until it is done, and then never again."""

from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from inversa.batch.scheduler import Scheduler


@given(st.integers(0, 999), st.sampled_from([1, 4, 64]), st.sampled_from([0.02, 0.5, 1.0]), st.integers(0, 8))
def test_each_sounding_is_done_once_whatever_is_lost_or_put_off(seed, step, share, workers):
    rng = np.random.default_rng(seed)
    rows = np.flatnonzero(rng.random(600) < share)
    scheduler, done = Scheduler(rows, step, 100), Counter()
    scheduler.bring_forward(5)
    while scheduler:
        group, fate = scheduler.take(workers), rng.random()
        assert 0 < len(group.rows) <= 100 and (np.diff(group.rows) > 0).all()
        if fate < 0.1:
            scheduler.retry(group)
        elif fate < 0.2:
            scheduler.put_off(group)
        else:
            done.update(group.rows.tolist())
            scheduler.learn(len(group.rows), len(group.rows), rng.uniform(0, 0.01))
    assert done == Counter(rows.tolist())


def test_work_is_queued_ahead_only_in_full_groups_of_a_long_run():
    scheduler = Scheduler(np.arange(10**6), 1, 10**4)
    # One sounding alone suggests a thousand a second.
    scheduler.learn(1, 1, 1e-3)
    assert scheduler.worth_queueing(10) == 0
    scheduler.learn(1000, 1000, 0.125)
    assert scheduler.worth_queueing(10) == 80_000 and scheduler.worth_queueing(1000) == 0


def test_a_straggler_does_not_shrink_the_groups():
    scheduler = Scheduler(np.arange(10**6), 1, 10**4)
    scheduler.learn(256, 256, 256 / 8192)
    scheduler.learn(1, 1, 1 / 8192)
    assert len(scheduler.take(2).rows) == 2048
