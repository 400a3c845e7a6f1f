// The barriers between a cluster's blocks, which also see to it that no block exits while a peer
// reads its memory.
//
// A block reads its peers' memory only after CLUSTER_PUBLISH, and writes it only before
// CLUSTER_SYNC. So peers are done with a block unless its last barrier was a CLUSTER_PUBLISH. Each
// thread notes that in a byte of its own, which takes neither a register nor a block barrier.
#ifndef SAMPLER_CUDA_CLUSTER_CUH
#define SAMPLER_CUDA_CLUSTER_CUH

#include "row.cuh"

DEVICE bool *peers_may_read() { return &on_chip()->peers_may_read[thread_index_anew()]; }

// Macros, so that the emulator reports and removes a barrier by its caller's line.
#define CLUSTER_PUBLISH() (cluster_publish(), (void)(*peers_may_read() = true))
#define CLUSTER_SYNC() (cluster_sync(), (void)(*peers_may_read() = false))
#pragma GCC poison cluster_publish cluster_sync

// Every thread calls these first and last, with or without a cluster.
DEVICE void join_cluster() { *peers_may_read() = false; }

DEVICE void leave_cluster() {
    if (*peers_may_read()) CLUSTER_SYNC(); // no block exits while a peer reads its memory
}

// A block's memory to read, where the peer may be this block.
DEVICE const OnChip *published_chip(int peer) {
    ASSERT(*peers_may_read());
    return cluster_peer(on_chip(), peer);
}

#endif
