// Every argument and result of every function, declared once. Ids, defaults, range checks and their
// messages, the C and Python parameters, help() and the stubs all come from these tables.
//
// Each table is a macro that calls X for each of its rows. Kernels expand it into branches on a
// constant id, which fold away.
#ifndef SAMPLER_COMMON_OPERANDS_H
#define SAMPLER_COMMON_OPERANDS_H

#include "../include/sampler.h"

// clang-format off

#define FUNCTIONS(X) \
    X(SAMPLE, "sample") \
    X(MASKED_PROBS, "masked_probs") \
    X(MASK_LOGITS, "mask_logits") \
    X(SOFTMAX, "softmax") \
    X(LOG_SOFTMAX, "log_softmax") \
    X(LOGPROBS, "logprobs") \
    X(VERIFY_DRAFT, "verify_draft") \
    X(VERIFY_TREE, "verify_tree") \
    X(STEP, "step") \
    X(BACKWARD, "logprobs_backward") \
    /* The rest are private to the Python package, and may change with any release. */ \
    X(STEP_AND_APPEND, "_step_and_append") \
    X(SHARD_PEAKS, "_shard_peaks") \
    X(SHARD_SUMS, "_shard_sums") \
    X(SHARD_SCORES, "_shard_scores")

// Sets of functions.
#define IN(function) (1U << FUNCTION_##function)
#define SOFTMAXES (IN(SOFTMAX) | IN(LOG_SOFTMAX))
#define VERIFYING (IN(VERIFY_DRAFT) | IN(VERIFY_TREE))
#define STEPS (IN(STEP) | IN(STEP_AND_APPEND))
#define SCORING (IN(LOGPROBS) | STEPS)
#define DRAWING (IN(SAMPLE) | STEPS | VERIFYING)
#define ROW_BY_ROW (IN(SAMPLE) | IN(MASKED_PROBS) | IN(MASK_LOGITS) | SCORING)
#define FILTERING (ROW_BY_ROW | VERIFYING)
#define SAVING_SHARDS (IN(SHARD_PEAKS) | IN(SHARD_SUMS))
#define ON_COLUMNS (IN(BACKWARD) | SAVING_SHARDS | IN(SHARD_SCORES)) // any run of a row's
#define EDITING (FILTERING | IN(BACKWARD) | SAVING_SHARDS)
#define SEEING_ALL_IDS (FILTERING | IN(BACKWARD)) // unlike a shard, which is given only its own
#define WITH_SCORES (SCORING | IN(SHARD_SCORES))

// Traits beyond the public ones of sampler_trait, and the usual sets of both.
#define IS_FILTER (1U << 16)
#define IS_PENALTY (1U << 17)
#define IS_MAP (1U << 18)
#define SHOWS_NONE (1U << 19) // as its default, in place of the number that stands for that
#define SEEKS_REPEATS (1U << 20)
#define READS_HISTORY (IS_PENALTY | SEEKS_REPEATS)
#define LEADING (SAMPLER_POSITIONAL | SAMPLER_REQUIRED)
#define PER_ROW (SAMPLER_FOR_ALL_ROWS | SAMPLER_BROADCASTS)
#define SETTING (PER_ROW | SAMPLER_BY_SLOT)
#define FILTER (SETTING | IS_FILTER)
#define EDIT (SETTING | SAMPLER_EDIT)
#define PENALTY (EDIT | IS_PENALTY)
#define BAN (PER_ROW | SAMPLER_BY_POSITION | SAMPLER_EDIT)

// One number a row, of any real dtype.
// X(id, name, functions, traits, default, range, summary)
#define REAL_OPERANDS(X) \
    X(TEMPERATURE, "temperature", FILTERING | SOFTMAXES | ON_COLUMNS, SETTING, 1.0, TEMPERATURE, \
      "divides the logits; 0 keeps only the most likely token.") \
    X(TOP_P, "top_p", FILTERING, FILTER, 1.0, ZERO_TO_ONE, \
      "keeps the fewest tokens whose probability reaches it; 1 is off.") \
    X(MIN_P, "min_p", FILTERING, FILTER, 0.0, ZERO_TO_ONE, \
      "keeps the tokens at least this likely, relative to the first; 0 is off.") \
    X(TOP_N_SIGMA, "top_n_sigma", FILTERING, FILTER, 0.0, DEVIATIONS, \
      "keeps the logits within this many standard deviations of the largest; 0 is off.") \
    X(TYPICAL_P, "typical_p", FILTERING, FILTER, 1.0, TYPICAL_SHARE, \
      "keeps this much probability, in the tokens of most typical surprise; 1 is off.") \
    X(EPSILON_CUTOFF, "epsilon_cutoff", FILTERING, FILTER, 0.0, ZERO_TO_ONE, \
      "drops the tokens less likely than this, but never the first; 0 is off.") \
    X(XTC_PROBABILITY, "xtc_probability", FILTERING, FILTER | SAMPLER_RANDOM, 0.0, ZERO_TO_ONE, \
      "the chance that all but the last token that reaches xtc_threshold are dropped.") \
    X(XTC_THRESHOLD, "xtc_threshold", FILTERING, SETTING, 0.1, ZERO_TO_ONE, \
      "the probability from which XTC may drop a token.") \
    X(SOFTCAP, "softcap", EDITING, EDIT, 0.0, SIZE, \
      "makes each logit softcap * tanh(logit / softcap), before all else; 0 is off.") \
    X(REPETITION_PENALTY, "repetition_penalty", EDITING, PENALTY, 1.0, DIVIDING_PENALTY, \
      "divides a positive logit, and multiplies a negative one, of each token in the history.") \
    X(FREQUENCY_PENALTY, "frequency_penalty", EDITING, PENALTY, 0.0, SUBTRACTED_PENALTY, \
      "subtracted from a token's logit for each time that it follows the prompt.") \
    X(PRESENCE_PENALTY, "presence_penalty", EDITING, PENALTY, 0.0, SUBTRACTED_PENALTY, \
      "subtracted once from the logit of each token that follows the prompt.") \
    X(DRY_MULTIPLIER, "dry_multiplier", SEEING_ALL_IDS, EDIT | SEEKS_REPEATS, 0.0, DRY_PENALTY, \
      "subtracted from a token that would extend a repeat of dry_allowed_length; 0 is off.") \
    X(DRY_BASE, "dry_base", SEEING_ALL_IDS, EDIT, 1.75, GROWTH, \
      "multiplies that for each further token of the repeat.") \
    X(UNIFORM, "uniform", IN(SAMPLE), PER_ROW | SHOWS_NONE, 0.0, UNIFORM, \
      "the random number itself, in [0, 1), in place of seed and offset.") \
    X(SINK, "sink", SOFTMAXES, PER_ROW | SHOWS_NONE, -INFINITY, LOGIT, \
      "one more logit in each row, not divided by the temperature and left out of the result.") \
    X(GRAD_LOGPROB, "grad_logprob", IN(BACKWARD), PER_ROW, 0.0, ANY, \
      "the loss's gradient with respect to each row's logprob.") \
    X(GRAD_ENTROPY, "grad_entropy", IN(BACKWARD), PER_ROW, 0.0, ANY, \
      "the same for its entropy.")

// One number a row, of any integer dtype. The columns are the same.
#define INTEGER_OPERANDS(X) \
    X(TOP_K, "top_k", FILTERING, FILTER, 0, ANY, \
      "keeps the k most likely tokens; 0 is off.") \
    X(MIN_KEEP, "min_keep", FILTERING, FILTER, 0, COUNT, \
      "the fewest tokens that top_p, min_p, typical_p and XTC may leave.") \
    X(HISTORY_LENGTH, "history_length", EDITING, EDIT | SHOWS_NONE, 0, WITHIN_HISTORY, \
      "how many of the history's first ids count; all by default.") \
    X(PROMPT_LENGTH, "prompt_length", EDITING, EDIT, 0, WITHIN_HISTORY, \
      "how many of the history's first ids are the prompt.") \
    X(PENALTY_WINDOW, "penalty_window", SEEING_ALL_IDS, EDIT, -1, WINDOW, \
      "how many of the last tokens the three penalties see; -1 is all.") \
    X(DRY_ALLOWED_LENGTH, "dry_allowed_length", SEEING_ALL_IDS, EDIT, 2, COUNT, \
      "the longest repeat that DRY lets pass.") \
    X(DRY_WINDOW, "dry_window", SEEING_ALL_IDS, EDIT, -1, WINDOW, \
      "how many of the last tokens DRY sees; -1 is all.") \
    X(NO_REPEAT_NGRAM, "no_repeat_ngram", SEEING_ALL_IDS, EDIT | SEEKS_REPEATS, 0, NGRAM, \
      "bans a token that would repeat a run of this many; 0 is off.") \
    X(NGRAM_WINDOW, "ngram_window", SEEING_ALL_IDS, EDIT, -1, WINDOW, \
      "how many of the last tokens that ban sees; -1 is all.") \
    X(SEED, "seed", FILTERING, \
      SAMPLER_FOR_ALL_ROWS | SAMPLER_BY_SLOT | SAMPLER_WRAPS | SHOWS_NONE, 0, ANY, \
      "an integer or JAX key, one of those a row, or a generator; by default a fresh one.") \
    X(OFFSET, "offset", FILTERING, PER_ROW | SAMPLER_WRAPS | SHOWS_NONE, 0, ANY, \
      "the position being generated; by default a fingerprint of the row.") \
    X(INVALID_TOKEN, "invalid_token", DRAWING, PER_ROW | SHOWS_NONE, -1, FITS_TOKENS, \
      "the token of a bad row. Without it, that is -1 on a GPU and an error on the host.") \
    X(TOKEN, "tokens", IN(LOGPROBS) | ON_COLUMNS, LEADING | PER_ROW, -1, LABEL, \
      "the token to score in each row. -1 scores NaN, and the ignored label, -100, scores 0.") \
    X(FIRST_ID, "first_id", ON_COLUMNS, SAMPLER_FOR_ALL_ROWS | SHOWS_NONE, 0, FIRST_ID, \
      "the first column's id, for a part of the rows. Only tokens then holds whole rows' ids.") \
    X(INDICES, "indices", ROW_BY_ROW | IN(BACKWARD), IS_MAP | SHOWS_NONE, 0, ROW_OF_LOGITS, \
      "output row b reads row indices[b] of 2-D logits.") \
    X(SLOTS, "slots", EDITING, IS_MAP | SHOWS_NONE, 0, SLOT, \
      "output row b reads its filters, seed, bias and penalties at slots[b].")

// One vector a row. Its length is a Length, and the range is that of its entries.
// X(id, name, functions, traits, dtypes, length, range, summary)
#define VECTOR_OPERANDS(X) \
    X(LOGITS, "logits", ROW_BY_ROW | ON_COLUMNS, LEADING | SAMPLER_BY_POSITION, REALS, ROW, ANY, \
      "scores [..., V]. A row is the last axis.") \
    X(SAVED, "saved", ON_COLUMNS & ~IN(SHARD_PEAKS), LEADING, INT64, SAVED, ANY, \
      "what logprobs or step wrote to out_saved.") \
    X(BIAS, "bias", EDITING, EDIT, BIASES, ROW_OR_ANY_WITH_IDS, ANY, \
      "added first: [..., V], values for bias_ids, a dict {id: value}, or one dict a row.") \
    X(BIAS_IDS, "bias_ids", EDITING, EDIT, INTEGERS, THAT_OF_BIAS, TOKEN, \
      "the ids [..., n] of bias's values, padded with -1.") \
    X(HISTORY, "history", EDITING, EDIT | SAMPLER_PADDED, INTEGERS, ANY, TOKEN_OR_PLACEHOLDER, \
      "the ids [..., L] that penalties see, or ragged lists. Negative ones are skipped.") \
    X(DRY_BREAKERS, "dry_breakers", SEEING_ALL_IDS, EDIT | SAMPLER_PADDED, INTEGERS, ANY, TOKEN, \
      "ids [..., n] padded with -1, or ragged lists. DRY spares them, and no repeat holds one.") \
    X(NGRAM_EXEMPT, "ngram_exempt", SEEING_ALL_IDS, EDIT | SAMPLER_PADDED, INTEGERS, ANY, TOKEN, \
      "ids in the same forms, which no_repeat_ngram never bans.") \
    X(ALLOWED, "allowed", EDITING, BAN, MASKS, ANY, ANY, \
      "booleans [..., V], or a grammar's int32 bitmask [..., ceil(V / 32)]. Bans the rest.") \
    X(ALLOWED_IDS, "allowed_ids", EDITING, BAN | SAMPLER_PADDED, ALLOWED_IDS, ANY, TOKEN, \
      "ids [..., n] padded with -1, or ragged lists. Bans the rest, and never reads them.") \
    X(DRAFT_TOKENS, "draft_tokens", VERIFYING, LEADING | SAMPLER_PADDED, INTEGERS, DRAFT, \
      TOKEN, "[B, K], or ragged lists. A -1 ends a draft.") \
    X(PARENTS, "parents", IN(VERIFY_TREE), LEADING | PER_ROW | SAMPLER_PADDED, INTEGERS, DRAFT, \
      TREE, "[B, N] or [N]: each node's parent, an earlier node, or -1 where it is unused.") \
    X(DRAFT_PROBS, "draft_probs", IN(VERIFY_DRAFT), SAMPLER_POSITIONAL | SAMPLER_BY_POSITION, \
      PROBABILITIES, ROW, ANY, "[B, K, V]: the distributions that the draft was drawn from.")

// `made` is the dtype to allocate, where DENSE depends on the call.
// X(id, name, functions, traits, dtypes, length, made, summary)
#define RESULTS(X) \
    X(TOKENS, "out", IN(SAMPLE), SAMPLER_BY_POSITION, TOKEN_IDS, DRAWS, INT64, \
      "an array to write the tokens into.") \
    X(DENSE, "out", IN(MASKED_PROBS) | IN(MASK_LOGITS) | SOFTMAXES | IN(BACKWARD), 0, FLOATS, ROW, \
      DENSE, "an array to write the result into. Without indices it may be the input.") \
    X(LOGPROB, "logprob", WITH_SCORES, SAMPLER_RETURNED, FLOAT32, NONE, FLOAT32, \
      "the token's; -inf if it is not kept.") \
    X(RANK, "rank", WITH_SCORES, SAMPLER_RETURNED, INT64, NONE, INT64, \
      "the token's place by logit, from 1.") \
    X(COUNT, "kept", WITH_SCORES, SAMPLER_RETURNED, INT64, NONE, INT64, \
      "the number of tokens kept.") \
    X(NODES, "nodes", IN(VERIFY_TREE), SAMPLER_RETURNED | SAMPLER_BY_POSITION, INT64, NONE, INT64, \
      "[B, N]: the nodes that drew them, padded with -1.") \
    X(ENTROPY, "entropy", WITH_SCORES, SAMPLER_RETURNED, FLOAT32, NONE, FLOAT32, \
      "of the distribution, in nats.") \
    X(TOP_IDS, "top_ids", SCORING, SAMPLER_RETURNED, INT64, TOP_N, INT64, \
      "the first top_n kept tokens, padded with -1.") \
    X(TOP_LOGPROBS, "top_logprobs", SCORING, SAMPLER_RETURNED, FLOAT32, TOP_N, FLOAT32, \
      "theirs, padded with -inf.") \
    X(SAVED, "out_saved", SCORING | SAVING_SHARDS, 0, INT64, SAVED, INT64, \
      "an int64 array [..., 7] to fill with what logprobs_backward needs.")

// One value for a whole call, from `least` to `most`. Text is one of ORDERS.
// X(id, name, functions, kind, default, its text, least, most, summary)
#define OPTIONS(X) \
    X(ORDER, "order", FILTERING, TEXT, ORDER_JOINT, "'joint'", 0, 0, \
      "whose way of combining the filters: 'joint', 'vllm', 'transformers' or 'llama.cpp'.") \
    X(KEEP_TIES, "keep_ties", FILTERING, FLAG, 0, "False", 0, 1, \
      "top_k and top_p also keep the tokens tied with their last.") \
    X(FROM_LOGITS, "from_logits", IN(SAMPLE) | IN(MASKED_PROBS), FLAG, 1, "True", 0, 1, \
      "with False, rows hold weights, which need not sum to 1.") \
    X(EMIT_DIST, "emit_dist", IN(SAMPLE), FLAG, 0, "False", 0, 1, \
      "also returns the float32 distribution that was drawn from.") \
    X(NUM_SAMPLES, "num_samples", IN(SAMPLE), COUNT, 0, "None", 1, INT32_MAX, \
      "draws this many times from each row, along a new last axis.") \
    X(TOP_N, "top_n", SCORING, COUNT, 0, "0", 0, INT32_MAX, \
      "how many of the first kept tokens to list.") \
    X(FIRST_ROW, "first_row", ROW_BY_ROW & ~IN(STEP_AND_APPEND), COUNT, 0, "0", 0, INT32_MAX, \
      "the first row's number, so that part of a batch draws with one seed as the whole does.") \
    X(EMIT_ENTROPY, "emit_entropy", IN(LOGPROBS), FLAG, 0, "False", 0, 1, \
      "returns (the named tuple, entropy).") \
    X(GRAD_IN_PLACE, "grad_in_place", IN(LOGPROBS) | IN(STEP), FLAG, 0, "False", 0, 1, \
      "lets PyTorch's backward pass write the gradient over the logits, to save their size.") \
    X(RAW, "raw", STEPS, FLAG, 0, "False", 0, 1, \
      "scores by the logits as they are but for softcap: no edits, temperature or filters.")

#define ORDERS(X) \
    X(JOINT, "joint") X(VLLM, "vllm") X(TRANSFORMERS, "transformers") X(LLAMA_CPP, "llama.cpp")

// What other functions call an operand above, with the traits that it gains there.
// X(full id, name, functions, traits, dtypes, summary)
#define OTHER_NAMES(X) \
    X(ARG_LOGITS, "x", SOFTMAXES, 0, REALS, "scores [..., V]. A row is the last axis.") \
    X(ARG_LOGITS, "target_logits", IN(VERIFY_DRAFT), 0, REALS, \
      "the target model's, [B, K + 1, V].") \
    X(ARG_LOGITS, "target_logits", IN(VERIFY_TREE), 0, REALS, \
      "the target model's after each node, [B, N, V]. Node 0 is the root.") \
    X(ARG_DRAFT_TOKENS, "draft_tokens", IN(VERIFY_TREE), 0, INTEGERS, \
      "each node's, [B, N], or ragged lists. The root's is ignored.") \
    X(ARG_HISTORY, "history", IN(STEP_AND_APPEND), 0, TOKEN_IDS, "gets each token appended.") \
    X(ARG_HISTORY_LENGTH, "history_length", IN(STEP_AND_APPEND), 0, TOKEN_IDS, "grows by one.") \
    X(ARG_OFFSET, "offset", IN(STEP_AND_APPEND), SAMPLER_BY_SLOT, INTEGERS, "a table.") \
    X(OUT_TOKENS, "tokens", STEPS, SAMPLER_RETURNED, TOKEN_IDS, "those that sample draws.") \
    X(OUT_DENSE, "out_dist", IN(SAMPLE), 0, FLOATS, \
      "an array to write the distribution into. Without indices it may be the logits.") \
    X(OUT_TOKENS, "tokens", IN(VERIFY_DRAFT), SAMPLER_RETURNED, INT64, \
      "[B, K + 1], padded with -1.") \
    X(OUT_TOKENS, "tokens", IN(VERIFY_TREE), SAMPLER_RETURNED, INT64, "[B, N], padded with -1.") \
    X(OUT_COUNT, "count", VERIFYING, 0, INT64, \
      "how many of them are real. Advance offset by it.")

// A test sees `job`, the `number`, and for a real one its rounding to float32, `real`. The words
// complete "<name> must be ...", and may show the limit.
// X(name, test, limit, words)
#define RANGES(X) \
    X(ANY, true, 0, "") \
    X(ZERO_TO_ONE, real >= 0.0F && real <= 1.0F, 0, "in [0, 1]") \
    X(SIZE, real >= 0.0F && real <= FLT_MAX, 0, "finite and at least 0") \
    X(GROWTH, real >= 1.0F && real <= FLT_MAX, 0, "finite and at least 1") \
    X(COUNT, number.integer >= 0, 0, "at least 0") \
    X(WINDOW, number.integer >= -1, 0, "at least 0, or -1 for the whole history") \
    X(DEVIATIONS, real >= -FLT_MAX && real <= (job->from_logits ? FLT_MAX : 0.0F), 0, \
      job->from_logits ? "finite" : "0" FOR_WEIGHTS) \
    X(TYPICAL_SHARE, real >= (job->from_logits ? 0.0F : 1.0F) && real <= 1.0F, 0, \
      job->from_logits ? "in [0, 1]" : "1" FOR_WEIGHTS) \
    X(DRY_PENALTY, real >= 0.0F && real <= (job_has(job, ARG_HISTORY) ? FLT_MAX : 0.0F), 0, \
      job_has(job, ARG_HISTORY) ? "finite and at least 0" : "0" WITHOUT_HISTORY) \
    X(NGRAM, job_has(job, ARG_HISTORY) ? number.integer >= 0 : number.integer == 0, 0, \
      job_has(job, ARG_HISTORY) ? "at least 0" : "0" WITHOUT_HISTORY) \
    X(UNIFORM, number.real >= 0.0 && number.real < 1.0, 0, "in [0, 1)") \
    X(LOGIT, real <= FLT_MAX, 0, "finite or -inf") \
    X(TEMPERATURE, \
      job->from_logits ? real >= 0.0F && real <= FLT_MAX : real == 0.0F || real == 1.0F, 0, \
      job->from_logits ? "finite and at least 0" : "0 or 1 with from_logits=False") \
    X(DIVIDING_PENALTY, \
      job_has(job, ARG_HISTORY) ? real > 0.0F && real <= FLT_MAX : real == 1.0F, 0, \
      job_has(job, ARG_HISTORY) ? "finite and above 0" : "1" WITHOUT_HISTORY) \
    X(SUBTRACTED_PENALTY, job_has(job, ARG_HISTORY) ? fabsf(real) <= FLT_MAX : real == 0.0F, 0, \
      job_has(job, ARG_HISTORY) ? "finite" : "0" WITHOUT_HISTORY) \
    X(WITHIN_HISTORY, (uint64_t)number.integer <= (uint64_t)limit, \
      job_array(job, ARG_HISTORY)->length - (job->function == FUNCTION_STEP_AND_APPEND), \
      "in [0, %lld], the length of history") \
    X(FIRST_ID, (uint64_t)number.integer <= (uint64_t)limit, MAX_ROW_LENGTH - job->row_length, \
      "in [0, %lld], as rows end at 2^24") \
    X(FITS_TOKENS, \
      job_array(job, OUT_TOKENS)->dtype != SAMPLER_INT32 || \
          number.integer == (int32_t)number.integer, 0, "within int32, the dtype of out") \
    X(ROW_OF_LOGITS, (uint64_t)number.integer < (uint64_t)limit, job->logit_rows, \
      "in [0, %lld), a row of logits") \
    X(SLOT, (uint64_t)number.integer < (uint64_t)limit, job->slot_count, \
      "in [0, %lld), an entry of every table") \
    X(TOKEN, number.integer >= -1 && number.integer < limit, job->row_length, \
      "-1 or a token id in [0, %lld)") \
    X(TOKEN_OR_PLACEHOLDER, number.integer < limit, job->row_length, \
      "a token id in [0, %lld), or negative") \
    X(TREE, true, 0, "-1 or an earlier node") /* tree.h tests whole trees */ \
    X(LABEL, (number.integer >= -1 && number.integer < limit) || number.integer == IGNORED_LABEL, \
      job_has(job, ARG_FIRST_ID) ? MAX_ROW_LENGTH : job->row_length, \
      "-100, -1 or a token id in [0, %lld)")

#define FOR_WEIGHTS " with from_logits=False; pass the logarithms as logits"
#define WITHOUT_HISTORY " without history, the ids of the tokens to penalise"

// clang-format on

enum {
    IGNORED_LABEL = -100, // PyTorch's losses skip it
    SAVED_WORDS = 7,      // see sums.h
};

#define AS_FUNCTION(id, ...) FUNCTION_##id,
#define AS_ORDER(id, ...) ORDER_##id,
#define AS_RANGE(id, ...) RANGE_##id,
#define AS_ARG(id, ...) ARG_##id,
#define AS_OUT(id, ...) OUT_##id,
#define AS_OPTION(id, ...) OPTION_##id,
#define AS_ONE_MORE(...) +1 // NOLINT(bugprone-macro-parentheses): a term of a sum

typedef enum { FUNCTIONS(AS_FUNCTION) FUNCTION_COUNT } Function;
typedef enum { ORDERS(AS_ORDER) ORDER_COUNT } Order;
typedef enum { RANGES(AS_RANGE) } ValueRange;

typedef enum {
    REAL_OPERANDS(AS_ARG) INTEGER_OPERANDS(AS_ARG) VECTOR_OPERANDS(AS_ARG) RESULTS(AS_OUT)
        OPTIONS(AS_OPTION) ID_COUNT,

    FIRST_INTEGER_ARG = 0 REAL_OPERANDS(AS_ONE_MORE),
    FIRST_VECTOR_ARG = FIRST_INTEGER_ARG INTEGER_OPERANDS(AS_ONE_MORE),
    FIRST_OUT = FIRST_VECTOR_ARG VECTOR_OPERANDS(AS_ONE_MORE),
    OPERAND_COUNT = FIRST_OUT RESULTS(AS_ONE_MORE), // options are no operands of a job
} OperandId;

#endif
