// Which results a call writes, and whether the arrays given for them will do.
#ifndef SAMPLER_API_RESULTS_H
#define SAMPLER_API_RESULTS_H

#include "call.h"

// For a prepared call.
sampler_status check_results(Call *call);

#endif
