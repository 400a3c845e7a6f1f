// The shape of each argument and result, and how the arrays that came are fitted to the rows.
#ifndef SAMPLER_API_SHAPES_H
#define SAMPLER_API_SHAPES_H

#include "call.h"

// Finds the output rows from the logits and `indices`. Comes before the others.
sampler_status find_rows(Call *call);

// The full shape of an argument or result. Returns how many of its axes run along the rows.
int expected_shape(const Call *call, const Parameter *parameter, Shape *shape);

// For any array but the logits. `bias` comes before `bias_ids`.
sampler_status fit_shape(Call *call, Argument *array);

#endif
