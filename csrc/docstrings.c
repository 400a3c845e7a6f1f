#include "docstrings.h"

#include <stdio.h>

// In the order of the library's functions.
static const char *const INTRODUCTIONS[] = {
    "Draw a token from each row of logits.\n"
    "\n"
    "Returns int64 tokens of shape `logits.shape[:-1]`, in the array type and on the device of\n"
    "`logits`; with `emit_dist` or `out_dist`, (tokens, dist).",

    "Return the float32 distribution that `sample` would draw from.\n"
    "\n"
    "Tokens that are not kept have exactly 0, and a bad row is NaN.",

    "Return the logits that the filters keep, after their edits, and -inf for the rest.\n"
    "\n"
    "A row with nothing to keep stays -inf, and any other bad row is NaN. With a bias or a\n"
    "penalty the result is float32, and `out` is never narrower than the result.",

    "Return the softmax of `x / temperature` along the last axis.\n"
    "\n"
    "For scores [batch, heads, q, k] and one sink a head, pass `sink[None, :, None]`.",

    "Return the logarithm of `softmax`, finite far into the tail.",

    "Score one token a row under the distribution that `sample` would draw from.\n"
    "\n"
    "With no filters or edits these are the model's raw logprobs.",

    "Accept a prefix of each speculative draft, and add one token from the target.\n"
    "\n"
    "With `draft_probs`, the tokens are distributed as `sample` would draw them. Without, they\n"
    "are the very tokens of plain decoding. A row of settings serves a whole request, but each\n"
    "position has its own `allowed` and `allowed_ids`. Position j uses `offset + j`.",

    "Follow each tree of draft tokens as far as it holds the tokens of plain decoding.\n"
    "\n"
    "Each node draws as `sample` would at `offset` plus its depth, with its path's tokens as\n"
    "history. The verifier goes to the first child that holds the drawn token. A row of settings\n"
    "serves a whole request, but each node has its own `allowed` and `allowed_ids`.",

    "Draw a token from each row and score it: `sample`, then `logprobs`, in one call.\n"
    "\n"
    "Where `kept` is at most `top_n`, `top_ids` is the whole kept set, and a trainer can replay "
    "it\n"
    "as `allowed_ids`.",

    "Return the gradient of `logprobs`' logprob and entropy with respect to the logits.\n"
    "\n"
    "It is for writing a rule of automatic differentiation; PyTorch's is built in. Pass the "
    "forward\n"
    "call's temperature and edits. Its kept set is in `saved`, and is held constant.",

    "`step`, which also appends each good row's token to its history. No two rows may share one.",

    "Return a shard's part of `saved` that is merged by a maximum.",

    "Return a shard's part of `saved` that is merged by a sum, given the merged peaks.",

    "Return (logprob, rank, kept, entropy) from the merged peaks plus the merged sums.",
};

static void write_signature(FILE *text, const Signature *signature) {
    (void)fprintf(text, "%s(", signature->function);
    for (int i = 0; i < signature->count; i++) {
        const sampler_parameter *parameter = signature->keywords[i].parameter;
        (void)fprintf(text, "%s%s%s", i ? ", " : "", i == signature->positional ? "*, " : "",
                      parameter->name);
        if (!(parameter->traits & SAMPLER_REQUIRED))
            (void)fprintf(text, "=%s", parameter->default_text);
    }
    (void)fputs(")\n--\n\n", text);
}

static void write_summary(FILE *text, const sampler_parameter *parameter) {
    (void)fprintf(text, "\n    %s\n        %s", parameter->name, parameter->summary);
}

const char *make_docstring(const Signature *signature) {
    char *docstring = NULL;
    size_t size = 0;
    FILE *text = open_memstream(&docstring, &size);
    if (!text) return (const char *)PyErr_NoMemory();
    write_signature(text, signature);
    (void)fprintf(text,
                  "%s\n\nA numeric setting is a scalar or has one value a row. None is any "
                  "argument's default.\n\nArguments",
                  INTRODUCTIONS[signature - signatures]);
    for (int i = 0; i < signature->count; i++)
        write_summary(text, signature->keywords[i].parameter);
    if (signature->result_type) (void)fputs("\n\nReturns a named tuple", text);
    const sampler_parameter *parameter = NULL;
    for (int i = 0; (parameter = sampler_parameter_at(signature->function, i)); i++)
        if (parameter->traits & SAMPLER_RETURNED) write_summary(text, parameter);
    return fclose(text) == 0 ? docstring : (const char *)PyErr_NoMemory();
}
