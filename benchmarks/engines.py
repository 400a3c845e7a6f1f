"""Sets up vLLM's and SGLang's own samplers and batch metadata on the CPU, with no model.

The adapters' tests use these too. A request is a dict of the engine's sampling parameters.
"""

import os
import tempfile
from array import array
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

Request = dict[str, Any]

# With no GPU in sight, vLLM's kernels still run, slowly, in Triton's interpreter. The engines
# are kept to this machine: they would otherwise look up its address and report usage.
ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",
    "TRITON_INTERPRET": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "SGLANG_HOST_IP": "127.0.0.1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
}
PROMPT = [1, 2, 3]
CPU = torch.device("cpu")


def prepare_environment() -> None:
    """Call before an engine is imported."""
    os.environ.update(ENVIRONMENT)


class VllmBatch:
    """Requests in the sampler of vLLM's default ("gpu") or standalone ("cpu") model runner."""

    def __init__(
        self,
        runner: str,
        requests: Sequence[Request],
        length: int,
        tokens: Sequence[int] = PROMPT,
        **options: Any,
    ) -> None:
        """Each request has `tokens` so far: the prompt, and then any output."""
        import vllm.v1.worker.cpu.shm  # noqa: F401  # vLLM's host buffers, in place of pinned ones
        from vllm.config import DeviceConfig, VllmConfig
        from vllm.v1.worker.cpu import sampler as cpu_sampler
        from vllm.v1.worker.cpu.states import CPURequestState
        from vllm.v1.worker.gpu.sample.sampler import Sampler
        from vllm.v1.worker.gpu.states import RequestState

        self.runner, self.tokens = runner, list(tokens)
        slots = len(requests) + 2
        if runner == "gpu":
            kind, self.states = Sampler, RequestState(slots, 64, 64, 0, length, CPU)
        else:
            kind, self.states = cpu_sampler.CPUSampler, CPURequestState(slots, 64, 64, length, CPU)
        config = VllmConfig(device_config=DeviceConfig("cpu"))
        self.sampler = kind(config, slots, length, CPU, self.states, **options)

        batches = import_module(f"vllm.v1.worker.{runner}.input_batch")
        rows = len(requests)
        self.batch = batches.InputBatch.make_dummy(
            rows, rows, batches.InputBuffers(rows, rows, CPU)
        )
        for row, request in enumerate(requests):
            self.put(row, request)
        self.set_position(len(tokens) - 1)

    def put(self, row: int, request: Request) -> None:
        """Gives a row a new request, in the slot that its last one leaves free."""
        from vllm import SamplingParams

        self.states.remove_request(str(row))
        self.states.add_request(str(row), len(PROMPT), self.tokens, 0, 16)
        slot = self.states.req_id_to_index[str(row)]
        self.batch.idx_mapping[row] = self.batch.idx_mapping_np[row] = slot
        known = {name: value for name, value in request.items() if name != "order"}
        self.sampler.add_request(slot, SamplingParams(**known))
        if self.runner == "gpu":
            self.states.apply_staged_writes()
            self.sampler.apply_staged_writes()

    def set_position(self, position: int) -> None:
        self.batch.positions[:] = position
        self.batch.seq_lens[:] = position + 1

    def inputs(self) -> tuple[Any, ...]:
        """What follows the logits in a call of `sample` or `apply_sampling_params`."""
        batch = self.batch
        maps = (batch.expanded_idx_mapping, batch.idx_mapping, batch.idx_mapping_np)
        lengths = batch.seq_lens_cpu_upper_bound.numpy()
        return (*maps, batch.positions, batch.input_ids, batch.expanded_local_pos, lengths)

    def run(self, logits: Tensor) -> Any:
        return self.sampler(logits, self.batch)


@cache
def start_sglang() -> tempfile.TemporaryDirectory[str]:
    from sglang.srt import distributed, runtime_context
    from sglang.srt.server_args import ServerArgs

    from sampler.integrations.sglang import register

    register()
    runtime_context.publish(ServerArgs("dummy", sampling_backend="pytorch"), role="scheduler")
    store = tempfile.TemporaryDirectory()
    distributed.init_distributed_environment(1, 0, f"file://{store.name}/store", 0, "gloo")
    distributed.initialize_model_parallel(backend="gloo")
    return store


def sglang_sampler(backend: str) -> Any:
    from sglang.srt.layers.sampler import create_sampler

    start_sglang()
    return create_sampler(backend)


class SglangBatch:
    """Requests as SGLang's scheduler hands them to its sampler."""

    def __init__(self, requests: Sequence[Request], length: int) -> None:
        from sglang.srt.layers.logits_processor import LogitsProcessorOutput
        from sglang.srt.managers.req import Req
        from sglang.srt.sampling.sampling_batch_info import SamplingBatchInfo
        from sglang.srt.sampling.sampling_params import SamplingParams
        from sglang.srt.sampling.sampling_params_pool import SamplingParamsPool

        start_sglang()
        self.requests = []
        for row, request in enumerate(requests):
            params = SamplingParams(**{k: v for k, v in request.items() if k != "order"})
            params.normalize(None)
            self.requests.append(Req(str(row), "", array("q", PROMPT), params))
            self.requests[-1].kv.req_pool_idx = row
        self.pool = SamplingParamsPool(len(requests) + 1, length, CPU)
        if requests:
            self.pool.admit(self.requests)
        self.info = SamplingBatchInfo(length, "cpu")
        self.launch()
        self.positions = torch.full((len(requests),), len(PROMPT) - 1)
        self.output = LogitsProcessorOutput(next_token_logits=None)

    def launch(self) -> None:
        """Reads the requests anew, as the scheduler does before each step."""
        slots = torch.arange(len(self.requests))
        rows = self.pool.gather(slots, slots)
        self.info.set_launch_state(self.requests, rows, num_prefill_rows=0)

    def run(self, sampler: Any, logits: Tensor, top_n: int = 0) -> tuple[Tensor, Any]:
        """The tokens, and the output that holds any logprobs."""
        self.output.next_token_logits = logits
        rows = len(logits)
        wanted = (top_n > 0, [top_n] * rows, [None] * rows)
        return sampler(self.output, self.info, *wanted, self.positions), self.output
