// Orders a call's work on a GPU with the streams of its arrays.
#ifndef SAMPLER_CSRC_STREAMS_H
#define SAMPLER_CSRC_STREAMS_H

#include "call.h"

// Once the logits, `device` and `stream` are read.
bool choose_stream(Call *call);

// These two go around the run. `is_captured` is the prepared call's.
bool enter_stream(Call *call, bool is_captured);
bool leave_stream(Call *call, bool is_captured);

// Work on a stream outside the caller's capture would run once, now, and be missing from the graph.
bool check_stream_joins_capture(const Call *call, bool is_captured);

#endif
