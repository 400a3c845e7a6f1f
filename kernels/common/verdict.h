// A verifier judges each node on its own, leaving a verdict in the node's place among the tokens,
// and then settles each request from its root. A draft is a tree in which every node has one child.
#ifndef SAMPLER_COMMON_VERDICT_H
#define SAMPLER_COMMON_VERDICT_H

#include "bad_row.h"
#include "primitives.h"
#include "tree.h"

// A verdict is a drawn token, a draft's token with this bit set, or a bad row's cause negated.
#define VERDICT_ACCEPTED MAX_ROW_LENGTH
INLINE int64_t verdict_of_bad_row(Cause cause) { return -(int64_t)cause; }

INLINE void report_bad_row(const Job *job, int64_t row, Cause cause) {
    if (job->first_bad_row) record_bad_row(job->first_bad_row, bad_row_record(row, cause));
}

// A request's way down its tree.
typedef struct {
    int node; // NO_NODE once the request is complete
    int depth;
    int64_t token; // that led to the node
} Step;

INLINE RowIndex index_of_node(const Job *job, int64_t request, int node) {
    const RowIndex index = {
        request * job->shape[1] + node, {request, node, 0, 0}, request, request};
    return index;
}

// The host checks no tree that lies on a GPU, and none at all in a call that skips value checks.
INLINE bool has_malformed_tree(const Job *job, int64_t request) {
    if (!job_has(job, ARG_PARENTS)) return false;
    const RowIndex root = index_of_node(job, request, 0);
    const Strip parents = read_strip(job, ARG_PARENTS, &root);
    const Strip tokens = read_strip(job, ARG_DRAFT_TOKENS, &root);
    return malformed_node(&parents, &tokens, job->row_length) != NO_NODE;
}

INLINE int64_t read_verdict(const Job *job, const RowIndex *index) {
    const Strip tokens = read_strip(job, OUT_TOKENS, index);
    return strip_integer(&tokens, 0);
}

// No node lies before its depth, so this only overwrites verdicts that the request has passed.
INLINE void write_at_depth(const Job *job, int64_t request, int depth, int64_t token, int node) {
    const RowIndex index = index_of_node(job, request, depth);
    const Strip tokens = read_strip(job, OUT_TOKENS, &index);
    const Strip nodes = read_strip(job, OUT_NODES, &index);
    strip_set_integer(&tokens, 0, token);
    if (nodes.given) strip_set_integer(&nodes, 0, node);
}

// For a verdict that is no bad row's.
INLINE int next_node(const Job *job, const RowIndex *index, int64_t verdict) {
    const int node = (int)index->at[1];
    if (job_has(job, ARG_PARENTS)) {
        const Strip parents = read_strip(job, ARG_PARENTS, index);
        const Strip tokens = read_strip(job, ARG_DRAFT_TOKENS, index);
        return child_holding(&parents, &tokens, node, verdict);
    }
    const bool accepted = job_has(job, ARG_DRAFT_PROBS) ? verdict >= VERDICT_ACCEPTED
                                                        : verdict == read_draft_token(job, index);
    return accepted && node + 1 < job->shape[1] ? node + 1 : NO_NODE;
}

// Turns a node's verdict into its token, and takes the next step.
INLINE Step settle_node(const Job *job, int64_t request, Step step, int64_t verdict) {
    const RowIndex index = index_of_node(job, request, step.node);
    if (step.depth == 0 && has_malformed_tree(job, request))
        verdict = verdict_of_bad_row(CAUSE_OUT_OF_RANGE);
    Step next = {NO_NODE, step.depth + 1, verdict & (VERDICT_ACCEPTED - 1)};
    if (verdict < 0) {
        next.token = read_number(job, ARG_INVALID_TOKEN, &index).integer;
        report_bad_row(job, index.number, (Cause)-verdict);
    } else {
        next.node = next_node(job, &index, verdict);
    }
    write_at_depth(job, request, step.depth, next.token, step.node);
    if (next.node != NO_NODE) return next;

    const Strip count = read_strip(job, OUT_COUNT, &index);
    strip_set_integer(&count, 0, next.depth);
    for (int depth = next.depth; depth < job->shape[1]; depth++)
        write_at_depth(job, request, depth, -1, NO_NODE);
    return next;
}

#endif
