import multiprocessing
import operator
import os
import threading
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from support import CODECS, assert_round_trip, assert_same, noise, run_python, weights

import tensorzip as tz
from tensorzip.backend import threads
from tensorzip.tensor import encoding


def mixed(seed=0):
    """Chunks that go to different codecs, and so finish out of order."""
    parts = [weights(40_000, seed=seed), np.zeros(40_000, "f4"), noise(40_000, "f4"), np.tile(weights(100), 400)]
    return np.concatenate(parts)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(encoding, "CHUNK_BYTES", 1 << 15)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("codec", CODECS)
def test_bytes_do_not_depend_on_the_thread_count(codec):
    array = mixed()
    [data] = {tz.compress(array, 2, codec=codec, threads=count) for count in (1, 2, 7, None)}
    assert_same(tz.decompress(data, threads=5), array)


@pytest.mark.usefixtures("small_chunks")
def test_eight_callers_at_once():
    shared, together = tz.CompressedTensor(mixed()), threading.Barrier(8)

    def use(seed):
        together.wait()
        for codec in CODECS:
            assert_round_trip(mixed(seed), seed % 3, seed % 2, codec=codec, threads=3)
            assert_same(shared[seed::9], mixed()[seed::9])

    with ThreadPoolExecutor(8) as callers:
        list(callers.map(use, range(8)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_use_in_a_forked_child_and_at_exit():
    code = """
        import atexit, os, signal
        from support import CODECS, assert_round_trip, weights

        def use(who):
            for codec in CODECS:
                assert_round_trip(weights(300_000), 0, codec=codec, threads=2)
            print(who, flush=True)

        use("parent")
        if os.fork() == 0:
            signal.alarm(120)
            use("child")
            os._exit(0)
        os.wait()
        atexit.register(use, "exit")
    """
    assert run_python(code).split() == ["parent", "child", "exit"]


def test_pickling_to_a_spawned_worker():
    array = weights((700, 513), "bfloat16")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        assert_same(worker.submit(operator.getitem, tz.CompressedTensor(array), 5).result(), array[5])


def test_work_is_really_parallel_and_consumed_in_order():
    together, consumed = threading.Barrier(3, timeout=60), []

    def work(item):
        together.wait()
        return item

    threads.run(work, range(30), 30, 3, consumed.append)
    assert consumed == list(range(30))


def test_the_pool_keeps_nothing_of_a_finished_call():
    for _ in range(200):
        array = np.ones(2)
        alive = weakref.ref(array)
        threads.run(array.__getitem__, range(2), 2, 2)
        del array
        assert alive() is None


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_stops_the_work(error):
    def work(item):
        if item == 5:
            raise error

    items = iter(range(1000))
    with pytest.raises(error):
        threads.run(work, items, 1000, 3, lambda result: None)
    assert next(items) < 30


def test_the_default_count(monkeypatch):
    monkeypatch.delenv("TENSORZIP_NUM_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads.default_count() == 1
    monkeypatch.setenv("TENSORZIP_NUM_THREADS", "5")
    assert threads.default_count() == 5
    monkeypatch.setenv("TENSORZIP_NUM_THREADS", "many")
    with pytest.raises(ValueError, match="TENSORZIP_NUM_THREADS"):
        threads.default_count()


def test_calls_from_several_threads_share_the_cores(monkeypatch):
    monkeypatch.setenv("TENSORZIP_NUM_THREADS", "3")
    callers, workers = [], set()

    def call():
        def work(item):
            workers.add(threading.get_ident())
            if threading.current_thread() in callers and not arrived:
                arrived.append(all_in.wait(60))
            elif threading.current_thread() not in callers:
                finished.wait(60)

        arrived = []
        threads.run(work, range(50), 50, None, None)

    finished = threading.Event()
    all_in = threading.Barrier(4, action=finished.set)
    callers += [threading.Thread(target=call) for _ in range(4)]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert 4 <= len(workers) <= 4 + 2
    assert not threads._borrowed
