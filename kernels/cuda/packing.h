// Copies host operands of any strides and alignment to and from a dense form, in C order. A
// broadcast axis stays one entry long.
#ifndef SAMPLER_CUDA_PACKING_H
#define SAMPLER_CUDA_PACKING_H

#include "../common/job.h"

enum { PACKING_AXES = JOB_AXES + 1 }; // the job's, then the vector

typedef struct {
    char *host;
    int64_t extent[PACKING_AXES];
    int64_t host_stride[PACKING_AXES];
    int64_t packed_stride[PACKING_AXES];
    size_t element_bytes;
    size_t bytes;  // of the dense form
    bool is_dense; // the host's array already has that form
} Packing;

// Gives the operand the strides of its dense form. Its place and address are the caller's to set.
Packing plan_packing(Job *job, OperandId id);
void pack(const Packing *packing, char *packed);
void unpack(const Packing *packing, const char *packed);

#endif
