// The rules that tie the edits to each other, to the row's length and to the result.
#ifndef SAMPLER_API_EDITS_H
#define SAMPLER_API_EDITS_H

#include "call.h"

// Once shapes are fitted and pinned memory is found.
sampler_status check_edits(const Call *call);

// Whether a bias or a penalty may give logits that their own dtype does not hold.
bool edits_change_values(const Call *call);

#endif
