"""The ranks that `torchrun` started, or one process alone. Messages between ranks are JSON, never pickle."""

import json
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed

from mage.core.errors import InputError, RunError

log = logging.getLogger(__name__)

T = TypeVar("T")
_BUCKET_ELEMENTS = 1 << 24


@dataclass(frozen=True)
class Cluster:
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader writes to the run folder, which all ranks must be able to read."""
        return self.rank == 0

    @property
    def share(self) -> slice:
        return slice(self.rank, None, self.size)

    def portion(self, count: int) -> int:
        return len(range(count)[self.share])

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value. It is also a barrier."""
        if self.size == 1:
            return [value]
        data = torch.frombuffer(bytearray(json.dumps(value).encode()), dtype=torch.uint8)
        longest = torch.tensor(len(data))
        distributed.all_reduce(longest, distributed.ReduceOp.MAX)
        parts = [torch.empty(int(longest), dtype=torch.uint8) for _ in range(self.size)]
        distributed.all_gather(parts, torch.nn.functional.pad(data, (0, int(longest) - len(data)), value=ord(" ")))
        return [json.loads(part.numpy().tobytes()) for part in parts]

    def on_leader(self, work: Callable[[], T]) -> T:
        """Only the leader does the work. Every rank gets its result, or its error."""
        outcome: dict[str, Any]
        try:
            outcome = {"result": work() if self.leads else None}
        except (InputError, RunError) as error:
            if self.size == 1:
                raise
            outcome = {"error": str(error), "bad_input": isinstance(error, InputError)}
        outcome = self.gather(outcome)[0]
        if "error" in outcome:
            raise (InputError if outcome["bad_input"] else RunError)(outcome["error"])
        result: T = outcome["result"]
        return result

    def on_all(self, work: Callable[[], T]) -> T:
        """Every rank does the work, and then waits for the others. If one fails, all do."""
        try:
            result = work()
        except (InputError, RunError) as error:
            self.gather({"error": str(error), "bad_input": isinstance(error, InputError)})
            raise
        for failure in filter(None, self.gather(None)):
            raise (InputError if failure["bad_input"] else RunError)(failure["error"])
        return result

    def interleave(self, values: Sequence[Any]) -> list[Any]:
        """The whole list, from each rank's `share` of it."""
        parts = self.gather(values)
        return [parts[index % self.size][index // self.size] for index in range(sum(map(len, parts)))]

    def total(self, values: Mapping[str, float]) -> Counter[str]:
        totals: Counter[str] = Counter()
        for part in self.gather(values):
            totals.update(part)
        return totals

    def sum_in_place(self, tensors: Sequence[torch.Tensor]) -> None:
        """Add tensors up over ranks, in buckets, since each message has a fixed cost."""
        bucket: list[torch.Tensor] = []
        for number, tensor in enumerate(tensors if self.size > 1 else (), 1):
            bucket.append(tensor)
            sizes = [part.numel() for part in bucket]
            if sum(sizes) >= _BUCKET_ELEMENTS or number == len(tensors):
                flat = torch.cat([part.flatten() for part in bucket])
                distributed.all_reduce(flat)
                for part, summed in zip(bucket, flat.split(sizes), strict=True):
                    part.copy_(summed.view_as(part))
                bucket = []


def world_size() -> int | None:
    """The number of ranks that a launcher announced."""
    size = os.environ.get("WORLD_SIZE")
    if size and not (size.isdecimal() and int(size)):
        raise InputError(f"The environment variable WORLD_SIZE is {size!r}. Unset it, or give a number of ranks.")
    return int(size) if size else None


def warn_of_idle_ranks(ranks: int, groups: int) -> None:
    if groups < ranks:
        log.warning(f"{ranks - groups} of {ranks} ranks are idle. Raise training.groups to a multiple of {ranks}.")


@contextmanager
def joined(device: torch.device, timeout: float) -> Iterator[Cluster]:
    if (world_size() or 1) == 1:
        yield Cluster()
        return
    if unset := [name for name in ("RANK", "MASTER_ADDR", "MASTER_PORT") if not os.environ.get(name)]:
        raise InputError(f"WORLD_SIZE is set, but not {unset[0]}. Start ranks with torchrun, or unset WORLD_SIZE.")
    if device.type == "mps":
        raise InputError("Ranks cannot share an MPS device. Use one process, or model.device=cpu.")
    if device.type == "cuda":
        if device.index >= torch.cuda.device_count():
            raise InputError(f"This host has {torch.cuda.device_count()} GPUs. Lower torchrun's --nproc-per-node.")
        torch.cuda.set_device(device)
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    try:
        distributed.init_process_group(backend, timeout=timedelta(seconds=timeout))
        yield Cluster(distributed.get_rank(), distributed.get_world_size())
    except RuntimeError as error:
        if not isinstance(error, distributed.DistError) and "gloo" not in str(error).lower():
            raise
        raise RunError(
            "Lost contact with another rank: it has ended, or was silent for training.rank_timeout. "
            f"Continue with --resume.\n{str(error).strip().splitlines()[0][:300]}"
        ) from None
    finally:
        if distributed.is_initialized():
            distributed.destroy_process_group()
