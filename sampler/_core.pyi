import random
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, Literal, Protocol, TypeAlias, TypedDict, Unpack, final, overload

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import CapsuleType

from ._results import Logprobs, Step, Verified, VerifiedTree

class _ExportsDLPack(Protocol):
    def __dlpack__(self, /) -> Any: ...

class _TorchGenerator(Protocol):
    def initial_seed(self) -> int: ...

_Array: TypeAlias = ArrayLike | _ExportsDLPack | CapsuleType
_Reals: TypeAlias = float | _Array
_Integers: TypeAlias = int | _Array
_Ragged: TypeAlias = _Array | Sequence[_Ragged]
_Ids: TypeAlias = _Array | Set[int] | Sequence[_Ids]
_Bias: TypeAlias = Mapping[int, float] | Mapping[str, float]
_Generator: TypeAlias = (
    np.random.Generator
    | np.random.BitGenerator
    | np.random.RandomState
    | random.Random
    | _TorchGenerator
)
_Order: TypeAlias = Literal["joint", "vllm", "transformers", "llama.cpp"]
_Device: TypeAlias = object  # a name such as "cuda:1", or a torch.device
_Stream: TypeAlias = object  # a stream of any library, or its integer handle

class _Gpu(TypedDict):
    name: str
    compute_capability: tuple[int, int]
    memory_bytes: int

class _Info(TypedDict):
    cpu_isa: str
    cpu_isas: list[str]
    gpu_architectures: list[str]
    gpus: list[_Gpu]
    gpu_error: str | None

@final
class DLPackArray:
    """A result for a capsule or an unknown library: pass it to any `from_dlpack`."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    def __dlpack__(
        self,
        /,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> CapsuleType: ...
    def __dlpack_device__(self, /) -> tuple[int, int]: ...

# Written by tools/write_stubs.py.

class _Common(TypedDict, total=False):
    temperature: _Reals | None
    device: _Device | None
    stream: _Stream | None

class _Editing(_Common, total=False):
    softcap: _Reals | None
    repetition_penalty: _Reals | None
    frequency_penalty: _Reals | None
    presence_penalty: _Reals | None
    dry_multiplier: _Reals | None
    dry_base: _Reals | None
    history_length: _Integers | None
    prompt_length: _Integers | None
    penalty_window: _Integers | None
    dry_allowed_length: _Integers | None
    dry_window: _Integers | None
    no_repeat_ngram: _Integers | None
    ngram_window: _Integers | None
    slots: _Array | None
    bias: _Array | _Bias | Sequence[_Bias | None] | None
    bias_ids: _Array | None
    history: _Ragged | None
    dry_breakers: _Ids | None
    ngram_exempt: _Ids | None
    allowed: _Array | None
    allowed_ids: _Ids | None

class _Filtering(_Editing, total=False):
    top_p: _Reals | None
    min_p: _Reals | None
    top_n_sigma: _Reals | None
    typical_p: _Reals | None
    epsilon_cutoff: _Reals | None
    xtc_probability: _Reals | None
    xtc_threshold: _Reals | None
    top_k: _Integers | None
    min_keep: _Integers | None
    seed: _Integers | _Generator | np.random.SeedSequence | None
    offset: _Integers | None
    order: _Order | None
    keep_ties: bool | None

def sample(
    logits: _Array,
    *,
    uniform: _Reals | None = None,
    invalid_token: _Integers | None = None,
    indices: _Array | None = None,
    out: _Array | None = None,
    out_dist: _Array | None = None,
    from_logits: bool | None = True,
    emit_dist: bool | None = False,
    num_samples: int | None = None,
    first_row: int | None = 0,
    **settings: Unpack[_Filtering],
) -> Any:
    """Draw a token from each row of logits."""

def masked_probs(
    logits: _Array,
    *,
    indices: _Array | None = None,
    out: _Array | None = None,
    from_logits: bool | None = True,
    first_row: int | None = 0,
    **settings: Unpack[_Filtering],
) -> Any:
    """Return the float32 distribution that `sample` would draw from."""

def mask_logits(
    logits: _Array,
    *,
    indices: _Array | None = None,
    out: _Array | None = None,
    first_row: int | None = 0,
    **settings: Unpack[_Filtering],
) -> Any:
    """Return the logits that the filters keep, after their edits, and -inf for the rest."""

def softmax(
    x: _Array,
    *,
    sink: _Reals | None = None,
    out: _Array | None = None,
    **settings: Unpack[_Common],
) -> Any:
    """Return the softmax of `x / temperature` along the last axis."""

def log_softmax(
    x: _Array,
    *,
    sink: _Reals | None = None,
    out: _Array | None = None,
    **settings: Unpack[_Common],
) -> Any:
    """Return the logarithm of `softmax`, finite far into the tail."""

@overload
def logprobs(
    logits: _Array,
    tokens: _Integers,
    *,
    indices: _Array | None = None,
    out_saved: _Array | None = None,
    top_n: int | None = 0,
    first_row: int | None = 0,
    emit_entropy: Literal[False] | None = False,
    grad_in_place: bool | None = False,
    **settings: Unpack[_Filtering],
) -> Logprobs[Any]:
    """Score one token a row under the distribution that `sample` would draw from."""

@overload
def logprobs(
    logits: _Array,
    tokens: _Integers,
    *,
    indices: _Array | None = None,
    out_saved: _Array | None = None,
    top_n: int | None = 0,
    first_row: int | None = 0,
    emit_entropy: Literal[True],
    grad_in_place: bool | None = False,
    **settings: Unpack[_Filtering],
) -> tuple[Logprobs[Any], Any]:
    """Score one token a row under the distribution that `sample` would draw from."""

@overload
def logprobs(
    logits: _Array,
    tokens: _Integers,
    *,
    indices: _Array | None = None,
    out_saved: _Array | None = None,
    top_n: int | None = 0,
    first_row: int | None = 0,
    emit_entropy: bool,
    grad_in_place: bool | None = False,
    **settings: Unpack[_Filtering],
) -> Any:
    """Score one token a row under the distribution that `sample` would draw from."""

def verify_draft(
    target_logits: _Array,
    draft_tokens: _Ragged,
    draft_probs: _Array | None = None,
    *,
    invalid_token: _Integers | None = None,
    **settings: Unpack[_Filtering],
) -> Verified[Any]:
    """Accept a prefix of each speculative draft, and add one token from the target."""

def verify_tree(
    target_logits: _Array,
    draft_tokens: _Ragged,
    parents: _Ragged,
    *,
    invalid_token: _Integers | None = None,
    **settings: Unpack[_Filtering],
) -> VerifiedTree[Any]:
    """Follow each tree of draft tokens as far as it holds the tokens of plain decoding."""

def step(
    logits: _Array,
    *,
    invalid_token: _Integers | None = None,
    indices: _Array | None = None,
    out_saved: _Array | None = None,
    top_n: int | None = 0,
    first_row: int | None = 0,
    grad_in_place: bool | None = False,
    raw: bool | None = False,
    **settings: Unpack[_Filtering],
) -> Step[Any]:
    """Draw a token from each row and score it: `sample`, then `logprobs`, in one call."""

def logprobs_backward(
    logits: _Array,
    tokens: _Integers,
    saved: _Array,
    *,
    grad_logprob: _Reals | None = 0.0,
    grad_entropy: _Reals | None = 0.0,
    first_id: _Integers | None = None,
    indices: _Array | None = None,
    out: _Array | None = None,
    **settings: Unpack[_Editing],
) -> Any:
    """Return the gradient of `logprobs`' logprob and entropy with respect to the logits."""

# Its end.

def info() -> _Info:
    """Describe this build and the hardware that it finds."""

def set_num_threads(n: int) -> None:
    """Set how many threads may share a batch on the CPU."""

def get_num_threads() -> int:
    """Return how many threads may share a batch on the CPU."""

_step_and_append: Callable[..., Step[Any]]
_shard_peaks: Callable[..., Any]
_shard_sums: Callable[..., Any]
_shard_scores: Callable[..., Any]

def _check_arguments(
    function: str, /, *args: Any, **kwargs: Any
) -> list[tuple[str, tuple[int, ...], str]]: ...
def _parameters() -> dict[str, list[tuple[str, int, int, str]]]: ...
def _xla_handlers() -> dict[str, object]: ...
def _set_cpu_isa(name: str, /) -> None: ...
def _set_launch_override(
    cluster_blocks: int = 0,
    rows_per_launch: int = 0,
    general_only: bool = False,
    edits_in_global: bool = False,
) -> None: ...
