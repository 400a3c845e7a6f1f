// A request's tree of draft tokens. Node 0 is the root. Any other node's parent is an earlier node,
// or -1 where the node is unused.
#ifndef SAMPLER_COMMON_TREE_H
#define SAMPLER_COMMON_TREE_H

#include "task.h"

enum { NO_NODE = -1 };

INLINE bool parent_in_range(int64_t parent, int node) { return parent >= NO_NODE && parent < node; }

// For a node that is not the root. NO_NODE also stands for one out of range, so every chain ends.
INLINE int parent_of(const Strip *parents, int node) {
    const int64_t parent = read_once(strip_integer(parents, node));
    return parent_in_range(parent, node) ? (int)parent : NO_NODE;
}

// NO_NODE where no path leads to the root.
INLINE int depth_of(const Strip *parents, int node) {
    int depth = 0;
    for (; node > 0; depth++) node = parent_of(parents, node);
    return node == 0 ? depth : NO_NODE;
}

// The first node whose parent is out of range or, unless `tokens` is NULL, that is used and holds a
// token out of range. NO_NODE where there is none.
INLINE int malformed_node(const Strip *parents, const Strip *tokens, int row_length) {
    for (int node = 1; node < parents->length; node++) {
        const int64_t parent = strip_integer(parents, node);
        if (!parent_in_range(parent, node)) return node;
        if (tokens && parent != NO_NODE &&
            !id_in_range(ARG_DRAFT_TOKENS, strip_integer(tokens, node), row_length))
            return node;
    }
    return NO_NODE;
}

// The first one, or NO_NODE. Children follow their parents, so a whole path reads each node once.
INLINE int child_holding(const Strip *parents, const Strip *tokens, int node, int64_t token) {
    for (int child = node + 1; child < parents->length; child++)
        if (strip_integer(parents, child) == node && strip_integer(tokens, child) == token)
            return child;
    return NO_NODE;
}

#endif
