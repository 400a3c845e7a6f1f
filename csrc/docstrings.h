// What help() shows. The text before "--" is the signature that `inspect` reads.
#ifndef SAMPLER_DOCSTRINGS_H
#define SAMPLER_DOCSTRINGS_H

#define FILTERS "temperature=1.0, top_k=0, top_p=1.0, min_p=0.0, order='joint', keep_ties=False, "
#define ROWS "indices=None, slots=None, "
#define EDITS                                                                                      \
    "bias=None, bias_ids=None, history=None, history_length=None, prompt_length=0, "               \
    "repetition_penalty=1.0, frequency_penalty=0.0, presence_penalty=0.0, allowed=None, "          \
    "allowed_ids=None, "
#define PLACEMENT "device=None, stream=None)\n--\n\n"

#define SAMPLE_DOC                                                                                 \
    "sample(logits, *, " FILTERS ROWS EDITS "seed=None, offset=0, uniform=None, "                  \
    "num_samples=None, from_logits=True, emit_dist=False, invalid_token=None, out=None, "          \
    "out_dist=None, " PLACEMENT "Draw a token from each row of logits.\n"                          \
    "\n"                                                                                           \
    "A row is the last axis. Returns int64 tokens of shape `logits.shape[:-1]`, in the array\n"    \
    "type and on the device of `logits`; with `emit_dist` or `out_dist`, (tokens, dist).\n"        \
    "A numeric setting is a scalar or has one value a row. None is any argument's default.\n"      \
    "\n"                                                                                           \
    "Filters\n"                                                                                    \
    "    temperature: divides the logits; 0 keeps only the most likely token.\n"                   \
    "    top_k: keeps the k most likely tokens; 0 is off.\n"                                       \
    "    top_p: keeps the fewest tokens whose probability reaches it; 1 is off.\n"                 \
    "    min_p: keeps the tokens at least this likely, relative to the first; 0 is off.\n"         \
    "    order: whose way of combining them: 'joint', 'vllm', 'transformers' or 'llama.cpp'.\n"    \
    "    keep_ties: top_k and top_p also keep the tokens tied with their last.\n"                  \
    "Rows, for 2-D logits\n"                                                                       \
    "    indices: output row b reads the logits of row indices[b].\n"                              \
    "    slots: output row b reads its filters, seed, bias and penalties at slots[b].\n"           \
    "Edits, applied in this order before the temperature\n"                                        \
    "    bias: a dense array, values for the ids in `bias_ids`, a dict {id: value}, or a list\n"   \
    "        of dicts with one a row.\n"                                                           \
    "    history: token ids [..., L] or ragged lists, which any penalty needs. Negative ids\n"     \
    "        are skipped. The first `history_length` count, and the first\n"                       \
    "        `prompt_length` are the prompt.\n"                                                    \
    "    repetition_penalty: divides a positive logit, and multiplies a negative one, of each\n"   \
    "        token in the history.\n"                                                              \
    "    frequency_penalty, presence_penalty: subtracted for each occurrence, and once, for\n"     \
    "        tokens after the prompt.\n"                                                           \
    "    allowed: booleans [..., V], or a grammar's int32 bitmask [..., ceil(V / 32)].\n"          \
    "    allowed_ids: ids [..., n] padded with -1, or ragged lists; the rest are banned.\n"        \
    "The draw\n"                                                                                   \
    "    seed: an integer or JAX key, one of those a row, a generator, or None.\n"                 \
    "    offset: the position being generated. The same seed and offset repeat a draw.\n"          \
    "    uniform: the random number itself, in [0, 1).\n"                                          \
    "    num_samples: draws this many times from each row, along a new last axis.\n"               \
    "    from_logits: with False, rows hold weights, which need not sum to 1.\n"                   \
    "Results\n"                                                                                    \
    "    emit_dist: also returns the float32 distribution that was drawn from.\n"                  \
    "    invalid_token: the token of a row that holds NaN or +inf or has nothing to keep.\n"       \
    "        Without it, that is -1 on a GPU and a ValueError on the host.\n"                      \
    "    out, out_dist: arrays to write the tokens and the distribution into.\n"                   \
    "    device: 'cuda' or 'cuda:N' runs host arrays on a GPU.\n"                                  \
    "    stream: the CUDA stream to work on, in place of the caller's current one."

#define MASKED_PROBS_DOC                                                                           \
    "masked_probs(logits, *, " FILTERS ROWS EDITS "from_logits=True, out=None, " PLACEMENT         \
    "Return the float32 distribution that `sample` would draw from.\n"                             \
    "\n"                                                                                           \
    "Tokens that are not kept have exactly 0, and a bad row is NaN. The arguments are\n"           \
    "`sample`'s. `out` may be `logits` itself, except with `indices`."

#define MASK_LOGITS_DOC                                                                            \
    "mask_logits(logits, *, " FILTERS ROWS EDITS "out=None, " PLACEMENT                            \
    "Return the kept logits, after their edits, and -inf for the rest.\n"                          \
    "\n"                                                                                           \
    "A row with nothing to keep stays -inf, and any other bad row is NaN. The arguments are\n"     \
    "`sample`'s. With a bias or a penalty the result is float32. `out` may be no narrower than\n"  \
    "the result, and may be `logits` itself, except\n"                                             \
    "with `indices`."

#define SOFTMAX_SIGNATURE "(x, *, temperature=1.0, sink=None, out=None, " PLACEMENT

#define SOFTMAX_DOC                                                                                \
    "softmax" SOFTMAX_SIGNATURE "Return the softmax of `x / temperature` along the last axis.\n"   \
    "\n"                                                                                           \
    "`sink` is one more logit in each row, not divided by the temperature and left out of the\n"   \
    "result. For scores [batch, heads, q, k], pass `sink[None, :, None]`. `out` may be `x`."

#define LOG_SOFTMAX_DOC                                                                            \
    "log_softmax" SOFTMAX_SIGNATURE "Return the logarithm of `softmax`, finite far into the tail."

#define LOGPROBS_DOC                                                                               \
    "logprobs(logits, tokens, *, top_n=0, " FILTERS ROWS EDITS PLACEMENT                           \
    "Score one token a row under the distribution that `sample` would draw from.\n"                \
    "\n"                                                                                           \
    "With no filters or edits these are the model's raw logprobs. Returns a named tuple:\n"        \
    "    logprob: -inf for a token that is not kept, NaN for the token -1, and 0 for -100.\n"      \
    "    rank: the token's place by logit, from 1; 0 for -1 and -100.\n"                           \
    "    kept: the number of tokens kept.\n"                                                       \
    "    top_ids, top_logprobs: the first `top_n` kept tokens, padded with -1 and -inf."

#define VERIFY_DRAFT_DOC                                                                           \
    "verify_draft(target_logits, draft_tokens, draft_probs=None, *, " FILTERS EDITS                \
    "slots=None, seed=None, offset=0, invalid_token=None, " PLACEMENT                              \
    "Accept a prefix of each speculative draft, and add one token from the target.\n"              \
    "\n"                                                                                           \
    "`target_logits` is [B, K + 1, V], and `draft_tokens` [B, K], where -1 ends a draft. With\n"   \
    "`draft_probs` [B, K, V], the tokens are distributed as `sample` would draw them. Without,\n"  \
    "they are the very tokens of plain decoding. Settings are `sample`'s, one a request, but\n"    \
    "`allowed` and `allowed_ids` are [B, K + 1, n]. Position j uses `offset + j`.\n"               \
    "Returns a named tuple:\n"                                                                     \
    "    tokens: [B, K + 1], padded with -1.\n"                                                    \
    "    count: how many are real. Advance `offset` by it."

#define INFO_DOC                                                                                   \
    "info()\n--\n\nDescribe this build and the hardware that it finds.\n"                          \
    "\n"                                                                                           \
    "Starts CUDA, if there is a driver. Returns a dict:\n"                                         \
    "    cpu_isa, cpu_isas: the instruction set in use, and all usable ones, best first.\n"        \
    "    gpu_architectures: what the kernels were built for; empty without CUDA.\n"                \
    "    gpus: the name, compute_capability and memory_bytes of each.\n"                           \
    "    gpu_error: why there is none, or None."

#define SET_NUM_THREADS_DOC                                                                        \
    "set_num_threads(n)\n--\n\nSet how many threads may share a batch on the CPU."

#define GET_NUM_THREADS_DOC                                                                        \
    "get_num_threads()\n--\n\nReturn how many threads may share a batch on the CPU."

#define CHECK_ARGUMENTS_DOC                                                                        \
    "_check_arguments(function, /, *args, **kwargs)\n--\n\n"                                       \
    "Raise what the function of this name would raise for these arguments, and do no work."

#define SET_LAUNCH_OVERRIDE_DOC                                                                    \
    "_set_launch_override(cluster_blocks=0, rows_per_launch=0, no_short_rows=False, "              \
    "edits_in_global=False)\n--\n\nReplace the GPU launch table's choices, for tests and tuning."

#endif
