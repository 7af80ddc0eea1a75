"""A real Dask cluster on loopback gives the same results, whatever happens to its workers."""

import os
import platform
import signal
import threading
import time
from contextlib import ExitStack

import numpy as np
import pytest
from distributed import Client, LocalCluster, SchedulerPlugin

import inversa as iv
from tests.batch.problems import DECAY, TROUBLED, assert_same, decay, decays, troubled, troubles

LOOPBACK = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}


@pytest.fixture(scope="module")
def client():
    with LocalCluster(n_workers=2, threads_per_worker=2, **LOOPBACK) as cluster, Client(cluster) as client:
        yield client


def test_a_model_with_workers_and_reused_arrays(client):
    scratch = np.empty(5)

    def reusing(size, rate):
        scratch[:] = decay(size, rate)
        time.sleep(0)
        return scratch

    batch = iv.retrieve_many(DECAY.replace(forward=iv.Model(reusing, workers=2)), decays(300), client=client)
    assert_same(batch, iv.retrieve_many(DECAY, decays(300), workers=0))


def test_both_workers_get_their_share(client):
    problem = iv.Problem(lambda x: time.sleep(0.002) or x - os.getpid(), iv.Flat(1.0), iv.GaussianNoise(sd=1))
    pids = iv.retrieve_many(problem, np.zeros(40), client=client).x.values.round()
    assert all((pids == pid).sum() >= 2 for pid in client.run(os.getpid).values())


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc heeds the limit that Dask sets.")
def test_temporary_arrays_do_not_come_from_the_system_afresh(client):
    def page_faults(x):
        import resource

        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for _ in range(100):
            np.ones(2**17)
        return x + (resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before > 5000)

    # A megabyte is 256 pages, so without reuse there are 25,600 faults.
    problem = iv.Problem(page_faults, iv.Flat(1.0), iv.GaussianNoise(sd=1))
    assert np.abs(iv.retrieve_many(problem, np.zeros(1), client=client).x) < 0.01


def test_seeds_do_not_depend_on_the_cluster(client):
    there, here = (iv.infer_many(DECAY, decays(4), ess=100, **place) for place in ({"client": client}, {"workers": 0}))
    assert there.drop_attrs().identical(here.drop_attrs())


def test_an_error_in_every_sounding(client):
    with pytest.raises(ValueError, match="the sun is down"):
        iv.retrieve_many(TROUBLED, decays(5000), inputs={"trouble": "raise"}, client=client)


def test_a_worker_killed_midway(client, tmp_path):
    def announcing(size, rate, midway):
        if midway and not (tmp_path / "pid").exists():
            (tmp_path / "draft").write_text(str(os.getpid()))
            (tmp_path / "draft").rename(tmp_path / "pid")
            time.sleep(60)
        return decay(size, rate)

    def kill():
        while not (tmp_path / "pid").exists():
            time.sleep(0.01)
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)

    before = set(client.run(os.getpid).values())
    threading.Thread(target=kill, daemon=True).start()
    inputs = {"midway": np.arange(200) == 100}
    batch = iv.retrieve_many(
        DECAY.replace(forward=announcing), decays(200), inputs=inputs, client=client, store=tmp_path / "s"
    )
    assert int((tmp_path / "pid").read_text()) in before
    assert_same(batch, iv.retrieve_many(DECAY, decays(200), workers=0))


def test_a_sounding_that_kills_its_worker(client):
    with pytest.warns(iv.ConvergenceWarning, match="5 CONVERGED, 1 WORKER_DIED"):
        batch = iv.retrieve_many(DECAY.replace(forward=troubled), decays(6), inputs=troubles(6, die=1), client=client)
    assert batch.status[1] == iv.Status.WORKER_DIED


def hanging(size, rate, hangs):
    if hangs:
        time.sleep(30)
    return decay(size, rate)


@pytest.mark.parametrize("nannies", [True, False])
def test_a_time_limit_frees_the_worker(client, nannies):
    with ExitStack() as stack:
        if not nannies:
            cluster = stack.enter_context(LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **LOOPBACK))
            client = stack.enter_context(Client(cluster, set_as_default=False))
        with pytest.warns(iv.ConvergenceWarning, match="39 CONVERGED, 1 TIMED_OUT"):
            batch = iv.retrieve_many(
                DECAY.replace(forward=hanging),
                decays(40),
                inputs={"hangs": np.arange(40) == 1},
                client=client,
                timeout=1,
            )
    assert batch.status[1] == iv.Status.TIMED_OUT


def test_an_adaptive_cluster_grows(tmp_path):
    def slow(size, rate):
        time.sleep(0 if (tmp_path / "grown").exists() else 0.01)
        return decay(size, rate)

    with (
        LocalCluster(n_workers=0, threads_per_worker=1, processes=False, **LOOPBACK) as cluster,
        Client(cluster) as client,
    ):
        cluster.adapt(minimum=0, maximum=3, interval="0.2s")
        client.register_plugin(OnSecondWorker(tmp_path / "grown"))
        assert iv.retrieve_many(DECAY.replace(forward=slow), decays(300), client=client).converged.all()
    assert (tmp_path / "grown").exists()


class OnSecondWorker(SchedulerPlugin):
    def __init__(self, file):
        self.file = file

    def add_worker(self, scheduler, worker):
        if len(scheduler.workers) > 1:
            self.file.touch()
