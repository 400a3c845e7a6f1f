"""Tensor-parallel ranks hold the same logits, and must pick the same tokens with no exchange."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

pytestmark = pytest.mark.slow

WORKER = """
import json, os, sys
import torch, torch.distributed as distributed
import sampler
from sampler.integrations import flashinfer

rank = int(sys.argv[1])
os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
distributed.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
sampler.set_num_threads(1 + rank)
torch.manual_seed(0)

# Each rank computes half of the vocabulary, as a column-parallel output layer does.
shard = torch.randn(6, 16_000, generator=torch.Generator().manual_seed(rank)).bfloat16()
shards = [torch.empty_like(shard), torch.empty_like(shard)]
distributed.all_gather(shards, shard)
distributed.destroy_process_group()
logits = torch.cat(shards, -1)
if rank:  # nor may layout or dtype matter
    logits = logits.float().T.contiguous().T

mixed = {"temperature": [0, 1, 0.7, 1, 2, 1], "top_k": [0, 50, 0, 999, 0, 0], "top_p": 0.9}
steps = [sampler.sample(logits, seed=torch.arange(6), offset=step, **mixed) for step in range(20)]
steps += [flashinfer.top_k_top_p_sampling_from_logits(logits, 50, 0.9) for _ in range(20)]
print(json.dumps(torch.stack(steps).tolist()))
"""


def test_two_ranks_draw_the_same_tokens(python):
    with ThreadPoolExecutor(2) as ranks:
        printed = ranks.map(lambda rank: python("-c", WORKER, rank), "01")
    first, second = (json.loads(text.splitlines()[-1]) for text in printed)
    assert first == second
    assert len({tuple(step) for step in first}) == 40
