"""The functions of `flashinfer.sampling`, with its signatures, defaults, dtypes and tie rule.

They also take CPU tensors. The arguments that only pick one of FlashInfer's kernels
(`deterministic`, `is_deterministic`, `enable_pdl`, `top_k_max`) have no effect.
"""

from typing import Any

import torch
from torch import Generator, Tensor

import sampler

from ._flashinfer_arguments import checked, key, order, per_row

_Real = Tensor | float
_Integer = Tensor | int


def _into(out: Tensor | None, result: Tensor) -> Tensor:
    return result if out is None else out.copy_(result)


def _sample(given: dict[str, Any]) -> Any:
    """Serves every sampling function, from the arguments that it was given by name."""
    from_logits = "logits" in given
    source: Tensor = given["logits" if from_logits else "probs"]
    if given["check_nan"] and source.isnan().any():
        raise ValueError(f"Input {'logits' if from_logits else 'probs'} contains NaN.")
    indices, invariant = given["indices"], given["batch_invariant"]
    rows = tuple(source.shape[:-1] if indices is None else indices.shape)

    scaling = {"indices": indices, "temperature": per_row(given.get("temperature"), rows)}
    filters = {"order": order(given.get("filter_apply_order", "joint")), "keep_ties": True}
    for name in ("top_k", "top_p", "min_p"):
        # FlashInfer's filters belong to the source row, and its keys to the output row.
        setting = checked(name, given.get(name), source.shape[:-1].numel(), may_share=invariant)
        if isinstance(setting, Tensor) and indices is not None and setting.numel() > 1:
            setting = setting[indices]
        filters[name] = per_row(setting, rows)
    keys = given["generator"], given["seed"], given["offset"]
    seed, offset = key(source.device, rows, *keys, invariant)
    tokens = given["out"]
    if tokens is None:
        tokens = source.new_empty(rows, dtype=torch.int32 if indices is None else indices.dtype)

    return_valid = given.get("return_valid")
    sampler.sample(
        source,
        from_logits=from_logits,
        seed=seed,
        offset=offset,
        invalid_token=-1 if invariant or return_valid else 0,
        out=tokens,
        **scaling,
        **filters,
    )
    if return_valid:
        valid = tokens >= 0
        return tokens if invariant else tokens.clamp_(min=0), valid
    scores = [
        _into(out, sampler.logprobs(source, tokens, **settings).logprob)
        for name, settings in (("logprob", scaling), ("kept_logprob", scaling | filters))
        if (out := given.get(f"{name}_out")) is not None or given.get(f"return_{name}")
    ]
    return (tokens, *scores) if scores else tokens


def _dense(
    function: Any, logits: Tensor, temperature: _Real | None, dtype: Any, out: Tensor | None
) -> Tensor:
    if out is None:
        out = logits.new_empty(logits.shape, dtype=dtype or torch.float32)
    function(logits, temperature=per_row(temperature, logits.shape[:-1]), out=out)
    return out


def softmax(
    logits: Tensor,
    temperature: _Real | None = None,
    enable_pdl: bool | None = None,
    *,
    batch_invariant: bool = False,
    out_dtype: torch.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The float32 softmax of `logits / temperature`."""
    return _dense(sampler.softmax, logits, temperature, out_dtype, out)


def log_softmax(
    logits: Tensor,
    temperature: _Real | None = None,
    *,
    enable_pdl: bool | None = None,
    batch_invariant: bool = False,
    out_dtype: torch.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The float32 log-softmax of `logits / temperature`."""
    return _dense(sampler.log_softmax, logits, temperature, out_dtype, out)


def log_probs(
    logits: Tensor,
    token_ids: Tensor,
    temperature: _Real | None = None,
    *,
    return_lse: bool = False,
    enable_pdl: bool | None = None,
    batch_invariant: bool = False,
    out: Tensor | None = None,
    lse_out: Tensor | None = None,
    top_k: _Integer | None = None,
    top_p: _Real | None = None,
    min_p: _Real | None = None,
    filter_apply_order: str = "top_k_first",
) -> Any:
    """The log-probability of one or several tokens a row; NaN for an id out of range."""
    rows, length = logits.shape[:-1], logits.shape[-1]
    filters = {"top_k": top_k, "top_p": top_p, "min_p": min_p}
    if return_lse and any(setting is not None for setting in filters.values()):
        raise ValueError("return_lse cannot be combined with top_k, top_p or min_p")
    settings = {k: per_row(v, rows) for k, v in (filters | {"temperature": temperature}).items()}
    settings.update(order=order(filter_apply_order), keep_ties=True)
    ids = token_ids.where((token_ids >= 0) & (token_ids < length), -1)
    scores = [
        sampler.logprobs(logits, column, top_n=int(return_lse), **settings)
        for column in (ids.unbind(-1) if ids.ndim == logits.ndim else [ids])
    ]
    logprobs = _into(out, torch.stack([each.logprob for each in scores], -1).reshape(ids.shape))
    if not return_lse:
        return logprobs
    scale = 1 if temperature is None else settings["temperature"]
    return logprobs, _into(
        lse_out, logits.amax(-1).float() / scale - scores[0].top_logprobs[..., 0]
    )


def sampling_from_logits(
    logits: Tensor,
    indices: Tensor | None = None,
    deterministic: bool = True,
    generator: Generator | None = None,
    check_nan: bool = False,
    seed: _Integer | None = None,
    offset: _Integer | None = None,
    *,
    batch_invariant: bool = False,
    temperature: _Real | None = None,
    return_logprob: bool = False,
    out: Tensor | None = None,
    logprob_out: Tensor | None = None,
) -> Any:
    """Draws a token from each row of logits."""
    return _sample(locals())


def sampling_from_probs(
    probs: Tensor,
    indices: Tensor | None = None,
    deterministic: bool = True,
    generator: Generator | None = None,
    check_nan: bool = False,
    seed: _Integer | None = None,
    offset: _Integer | None = None,
    return_valid: bool = False,
    *,
    batch_invariant: bool = False,
    out: Tensor | None = None,
) -> Any:
    """Draws a token from each row of probabilities."""
    return _sample(locals())


def top_p_sampling_from_probs(
    probs: Tensor,
    top_p: _Real,
    indices: Tensor | None = None,
    deterministic: bool = True,
    generator: Generator | None = None,
    check_nan: bool = False,
    seed: _Integer | None = None,
    offset: _Integer | None = None,
    return_valid: bool = False,
    *,
    batch_invariant: bool = False,
    out: Tensor | None = None,
) -> Any:
    """Draws from each row's nucleus."""
    return _sample(locals())


def top_k_sampling_from_probs(
    probs: Tensor,
    top_k: _Integer,
    indices: Tensor | None = None,
    deterministic: bool = True,
    generator: Generator | None = None,
    check_nan: bool = False,
    seed: _Integer | None = None,
    offset: _Integer | None = None,
    return_valid: bool = False,
    *,
    batch_invariant: bool = False,
    out: Tensor | None = None,
) -> Any:
    """Draws from each row's `top_k` likeliest tokens."""
    return _sample(locals())


def min_p_sampling_from_probs(
    probs: Tensor,
    min_p: _Real,
    indices: Tensor | None = None,
    deterministic: bool = True,
    generator: Generator | None = None,
    check_nan: bool = False,
    seed: _Integer | None = None,
    offset: _Integer | None = None,
    return_valid: bool = False,
    *,
    batch_invariant: bool = False,
    out: Tensor | None = None,
) -> Any:
    """Draws from the tokens that are at least `min_p` times as likely as the likeliest."""
    return _sample(locals())


def top_k_top_p_sampling_from_logits(
    logits: Tensor,
    top_k: _Integer,
    top_p: _Real,
    indices: Tensor | None = None,
    filter_apply_order: str = "top_k_first",
    deterministic: bool = True,
    generator: Generator | None = None,
    check_nan: bool = False,
    seed: _Integer | None = None,
    offset: _Integer | None = None,
    top_k_max: int | None = None,
    *,
    batch_invariant: bool = False,
    temperature: _Real | None = None,
    return_logprob: bool = False,
    return_kept_logprob: bool = False,
    out: Tensor | None = None,
    logprob_out: Tensor | None = None,
    kept_logprob_out: Tensor | None = None,
) -> Any:
    """Draws from the tokens that pass both filters, straight from logits."""
    return _sample(locals())


def top_k_top_p_sampling_from_probs(
    probs: Tensor,
    top_k: _Integer,
    top_p: _Real,
    indices: Tensor | None = None,
    filter_apply_order: str = "top_k_first",
    deterministic: bool = True,
    generator: Generator | None = None,
    check_nan: bool = False,
    seed: _Integer | None = None,
    offset: _Integer | None = None,
    return_valid: bool = False,
    top_k_max: int | None = None,
    *,
    batch_invariant: bool = False,
    out: Tensor | None = None,
) -> Any:
    """Draws from the tokens that pass both filters."""
    return _sample(locals())


def top_p_renorm_probs(probs: Tensor, top_p: _Real, is_deterministic: bool = False) -> Tensor:
    """Each row's nucleus, renormalised, in float32."""
    checked("top_p", top_p, len(probs))
    dist: Tensor = sampler.masked_probs(probs, top_p=top_p, keep_ties=True, from_logits=False)
    return dist


def top_k_renorm_probs(probs: Tensor, top_k: _Integer, is_deterministic: bool = False) -> Tensor:
    """Each row's `top_k` likeliest tokens, renormalised, in the input's dtype."""
    checked("top_k", top_k, len(probs))
    out = probs.new_empty(probs.shape)
    sampler.masked_probs(probs, top_k=top_k, keep_ties=True, from_logits=False, out=out)
    return out


top_p_renorm_prob = top_p_renorm_probs
top_k_renorm_prob = top_k_renorm_probs


def top_k_mask_logits(logits: Tensor, top_k: _Integer) -> Tensor:
    """Each row's `top_k` largest logits, with -inf for the rest."""
    checked("top_k", top_k, len(logits))
    kept: Tensor = sampler.mask_logits(logits, top_k=top_k, keep_ties=True)
    return kept


def _would_accept(target: Tensor, draft: Tensor, seed: Any, offset: Any) -> Tensor:
    """A coin for each draft token, that shows 1 with probability min(1, target / draft)."""
    odds = torch.stack([(draft - target).clamp(min=0), target], -1)
    if isinstance(seed, Tensor) and seed.ndim:
        seed = seed[:, None].expand(target.shape)
    start = offset.reshape(-1, 1) if isinstance(offset, Tensor) else offset
    # The complements are offsets that the draft's own draws have not used.
    offsets = ~(start + torch.arange(target.shape[1], device=target.device)[None])
    coins: Tensor = sampler.sample(
        odds, from_logits=False, seed=seed, offset=offsets, invalid_token=0
    )
    return coins


def chain_speculative_sampling(
    draft_probs: Tensor,
    draft_token_ids: Tensor,
    target_probs: Tensor,
    maybe_output_accepted_token_num: Tensor | None = None,
    maybe_output_emitted_draft_token_num: Tensor | None = None,
    deterministic: bool = True,
    generator: Generator | None = None,
    seed: _Integer | None = None,
    offset: _Integer | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Verifies each draft, and returns its tokens, padded with -1, and two counts.

    The first counts the draft tokens that pass each on its own, even after a refusal, and the
    second those that are emitted. Counts that are given are added to in place.
    """
    length = draft_token_ids.shape[1]
    seeds, start = key(target_probs.device, target_probs.shape[:1], generator, seed, offset)
    start = start * (length + 1)  # position j draws at start + j, so calls must not overlap
    draft_probs, target_probs = draft_probs.float(), target_probs.float()
    tokens, count = sampler.verify_draft(
        target_probs.log(), draft_token_ids, draft_probs, seed=seeds, offset=start, invalid_token=0
    )
    emitted = (count - 1).int()

    ids = draft_token_ids.long()[..., None]
    target, draft = (probs.gather(-1, ids)[..., 0] for probs in (target_probs, draft_probs))
    after_refusal = torch.arange(length, device=ids.device) > emitted[:, None]
    accepted = emitted + (_would_accept(target, draft, seeds, start) * after_refusal).sum(-1).int()

    if maybe_output_accepted_token_num is not None:
        accepted = maybe_output_accepted_token_num.add_(accepted)
    if maybe_output_emitted_draft_token_num is not None:
        emitted = maybe_output_emitted_draft_token_num.add_(emitted)
    return tokens.int(), accepted, emitted


def softcap_sampling_from_logits(
    logits: Tensor,
    temperature: Tensor,
    seed: _Integer,
    softcap: float,
    *,
    out: tuple[Tensor, Tensor, Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each row's argmax, draw, entropy and bfloat16 probabilities, after a tanh cap.

    Each temperature serves an equal run of rows.
    """
    capped = logits.float().div(softcap).tanh_().mul_(softcap)
    by_row = temperature.repeat_interleave(len(logits) // len(temperature))
    keys: Any = {"seed": seed, "offset": 0}
    if isinstance(seed, Tensor):
        # A graph replays with a new seed, but `sample` only trusts an offset on the device to vary.
        keys = {"seed": seed[0], "offset": torch.zeros_like(seed[0])}
    first = capped.argmax(-1)
    drawn, probs = sampler.sample(
        capped, temperature=by_row.clamp(min=1e-10), emit_dist=True, invalid_token=0, **keys
    )
    results = (
        first,
        first.where(by_row == 0, drawn),
        torch.special.entr(probs).sum(-1),
        probs.bfloat16(),
    )
    for given, result in zip(out or (), results, strict=False):
        given.copy_(result)
    return out or results
