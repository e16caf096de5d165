"""The calls that torch.distributed.checkpoint makes to each rank's storage, all in one process."""

import copy
from types import SimpleNamespace

import torch
from torch.distributed.checkpoint import metadata, planner
from torch.distributed.checkpoint.default_planner import create_default_global_save_plan
from torch.distributed.checkpoint.planner_helpers import create_read_items_for_chunk_list


def save_sharded(writer, tensors, axes, ranks, finish=True):
    """Each tensor is split along its axis. A rank may get an empty shard."""
    plans, shards = [], []
    for rank in range(ranks):
        items, own = [], {}
        for name, tensor in tensors.items():
            parts = tensor.tensor_split(ranks, axis := axes[name])
            start, own[name] = sum(part.shape[axis] for part in parts[:rank]), parts[rank]
            offsets = torch.Size(start if each == axis else 0 for each in range(tensor.ndim))
            chunk = metadata.ChunkStorageMetadata(offsets, own[name].shape)
            data = planner.TensorWriteData(chunk, metadata.TensorProperties(tensor.dtype), tensor.shape)
            index = metadata.MetadataIndex(name, offsets)
            items.append(planner.WriteItem(index, planner.WriteItemType.SHARD, tensor_data=data))
        plans.append(planner.SavePlan(items))
        shards.append(SimpleNamespace(resolve_data=lambda item, own=own: own[item.index.fqn]))
    plans, described = create_default_global_save_plan(plans)
    results = []
    for rank in range(ranks):
        (each := copy.copy(writer)).set_up_storage_writer(rank == 0, rank=rank)
        results.append(each.write_data(plans[rank], shards[rank]).value())
    if finish:
        writer.finish(described, results)


def load_part(reader, name, offsets, sizes):
    reader.set_up_storage_reader(described := reader.read_metadata(), False)
    entry, wanted = described.state_dict_metadata[name], metadata.ChunkStorageMetadata(offsets, sizes)
    part = torch.empty(sizes, dtype=entry.properties.dtype)

    def resolve(item):
        return part[tuple(slice(at, at + size) for at, size in zip(item.dest_offsets, item.lengths, strict=True))]

    plan = planner.LoadPlan(create_read_items_for_chunk_list(name, entry, [wanted]))
    reader.read_data(plan, SimpleNamespace(resolve_tensor=resolve, commit_tensor=lambda *_: None)).wait()
    return part
