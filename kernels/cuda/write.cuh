// The write primitives: a dense result, and the list of the top tokens.
#ifndef SAMPLER_CUDA_WRITE_CUH
#define SAMPLER_CUDA_WRITE_CUH

#include "select.cuh"

template <int DTYPE>
DEVICE Vector<DTYPE> outputs_as(int kind, const Output *output, Vector<DTYPE> values) {
    UNROLL
    for (int i = 0; i < Vector<DTYPE>::SIZE; i++)
        values.at[i] = output_of(output, kind, values.at[i]);
    return values;
}

template <int DTYPE>
DEVICE Vector<DTYPE> outputs_of(const Output *output, Vector<DTYPE> logits) {
    switch (output->kind) {
    case OUTPUT_PROBS: return outputs_as(OUTPUT_PROBS, output, logits);
    case OUTPUT_GIVEN_PROBS: return outputs_as(OUTPUT_GIVEN_PROBS, output, logits);
    case OUTPUT_LOGPROBS: return outputs_as(OUTPUT_LOGPROBS, output, logits);
    default: return logits;
    }
}

// Each thread writes only the vectors that it reads, so the result may be the input.
template <int DTYPE>
DEVICE void write_slice(const Output *output, Rank cut) {
    const Threshold threshold = threshold_of(cut);
    const Strip dense = *strip(OUT_DENSE);
    for (Pass pass = start_pass<DTYPE>(threshold.lowest); advance<DTYPE>(&pass);) {

        const int id = vector_id<DTYPE>(&on_chip()->slice, pass.vector);
        Vector<DTYPE> results;
        if (pass.hot) {
            const Vector<DTYPE> logits = logits_of<DTYPE>(pass.raw, pass.vector);
            results = outputs_of(output, logits);
            if (cut != KEEP_ALL) {
                UNROLL
                for (int i = 0; i < Vector<DTYPE>::SIZE; i++)
                    if (!keeps(&threshold, logits.at[i], id + i)) results.at[i] = output->fill;
            }
        } else {
            UNROLL
            for (int i = 0; i < Vector<DTYPE>::SIZE; i++) results.at[i] = output->fill;
        }
        store_vector(&dense, id, results);
    }
}

SHARED void row_write(Row *row, const Output *output, Rank cut) {
    if (output->kind == OUTPUT_FILL)
        fill_dense(*strip(OUT_DENSE), output->fill, row_worker(row), row_workers(row));
    else
        FOR_DTYPE(row, write_slice, output, cut);
}

// A listed token's place is the number of tokens ahead of it.
DEVICE void write_top_range(const Output *output, Range range, int first_place) {
    const OnChip *chip = on_chip();
    const int listed = chip->listed;
    for (int i = thread_index(); i < listed && chip->rank == 0; i += THREADS) {
        const Rank rank = chip->list[i];
        if (!in_range(range, rank)) continue;
        int place = first_place;
        for (int other = 0; other < listed; other++)
            place += in_range(Range{rank + 1, range.highest}, chip->list[other]);
        if (place < strip(OUT_TOP_IDS)->length) write_top_token(&chip->task, output, place, rank);
    }
}

// A token for each thread at a time, as the work of placing grows with the square of their number.
SHARED void row_write_top(Row *row, const Output *output, int count) {
    Range range = range_from(0, row->max);
    for (int first = 0; first < count; first += THREADS) {
        range.lowest = row_select(row, measure_count(), (uint64_t)smaller(first + THREADS, count),
                                  KEEP_ALL, 0);
        if (!is_listed(range.lowest) && !FOR_DTYPE(row, list_range, range, false)) return;
        write_top_range(output, range, first);
        range.highest = range.lowest - 1;
    }
}

#endif
