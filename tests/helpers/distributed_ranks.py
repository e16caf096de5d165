"""Real gloo ranks. They are forked from this one process, so that torch is imported once."""

import multiprocessing
import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch._dynamo  # Or each rank would import it.
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

from tensorzip.integrations.torch_distributed import StorageReader, StorageWriter


def whole_state(step):
    weight = torch.arange(70.0).reshape(7, 10) * step
    model = {"rows": weight, "columns": weight.bfloat16(), "short": torch.full((1,), step), "all": weight[0]}
    return {"model": model, "step": step, "config": {"betas": (0.9, step), "tags": {step}}, "scale": torch.tensor(step)}


def sharded_state(step):
    state, mesh = whole_state(step), init_device_mesh("cpu", (dist.get_world_size(),))
    for name, axis in {"rows": 0, "columns": 1, "short": 0}.items():
        state["model"][name] = distribute_tensor(state["model"][name], mesh, [Shard(axis)])
    return state


def assert_is_step(state, step):
    wanted = whole_state(step)
    for name, tensor in wanted.pop("model").items():
        found = state["model"][name]
        assert torch.equal(found.full_tensor() if hasattr(found, "full_tensor") else found, tensor)
    assert {name: state[name] for name in wanted} == wanted


class DyingWriter(StorageWriter):
    def write_data(self, plan, planner):
        if dist.get_rank() == 1:
            os._exit(9)
        return super().write_data(plan, planner)


def save(folder):
    dcp.save(sharded_state(1), storage_writer=StorageWriter(folder / "kept"))
    state = sharded_state(2)
    saving = dcp.async_save(state, storage_writer=StorageWriter(folder / "kept"))
    state["model"]["all"].zero_()
    saving.result()


def die(folder):
    try:
        dcp.save(sharded_state(3), storage_writer=DyingWriter(folder))
    except (RuntimeError, dcp.CheckpointException):
        os._exit(8)


def load(folder):
    dcp.load(state := sharded_state(0), storage_reader=StorageReader(folder / "kept"))
    assert_is_step(state, 2)


def rank_main(work, folder, store, rank, count):
    dist.init_process_group("gloo", store.as_uri(), timedelta(seconds=60), count, rank)
    work(folder)
    dist.barrier()
    dist.destroy_process_group()


def run(work, folder, store, count):
    context = multiprocessing.get_context("fork")
    ranks = [context.Process(target=rank_main, args=(work, folder, store, rank, count)) for rank in range(count)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    return [rank.exitcode for rank in ranks]


if __name__ == "__main__":
    root = Path(sys.argv[1])
    steps = [(save, root, 2), (die, root / "kept", 2), (die, root / "new", 2), (load, root, 3)]
    print([run(work, folder, root / f"store{at}", count) for at, (work, folder, count) in enumerate(steps)])
