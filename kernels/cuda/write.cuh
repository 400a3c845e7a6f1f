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

// For any vector, of any row and result. `raw` is only used where the vector is whole and hot.
template <int DTYPE>
DEVICE_CALL void write_vector(Output output, Priority cut, uint4 raw, int vector) {
    const Slice *slice = &on_chip()->slice;
    const Threshold threshold = threshold_of(cut);
    const int id = vector_id<DTYPE>(slice, vector);
    Vector<DTYPE> results = splat_vector<DTYPE>(output.fill);
    if (is_hot(vector, threshold.lowest)) {
        const Vector<DTYPE> logits =
            logits_of<DTYPE>(is_whole(slice, vector) ? raw : fetch<DTYPE>(slice, vector), vector);
        const Vector<DTYPE> outputs = outputs_of(&output, logits);
        UNROLL
        for (int i = 0; i < Vector<DTYPE>::SIZE; i++)
            if (keeps(&threshold, logits.at[i], id + i)) results.at[i] = outputs.at[i];
    }
    store_vector(strip(OUT_DENSE), id, results);
}

// Each thread writes only the vectors that it reads, so the result may be the input. Softmax spends
// its time in the plain loop.
template <int DTYPE>
DEVICE void write_slice(const Output *output, Priority cut) {
    constexpr int AT_ONCE = 4;
    const Slice slice = on_chip()->slice;
    const Strip dense = *strip(OUT_DENSE);
    const bool is_plain = cut == KEEP_ALL && !on_chip()->edited &&
                          is_aligned<DTYPE>(&dense, slice.first_id) &&
                          (output->kind == OUTPUT_PROBS || output->kind == OUTPUT_LOGPROBS);
    NO_UNROLL
    for (int first = thread_index(); first < slice.vectors; first += AT_ONCE * THREADS) {
        uint4 raw[AT_ONCE] = {};
        if (is_plain && is_whole(&slice, first) &&
            is_whole(&slice, first + (AT_ONCE - 1) * THREADS)) {
            UNROLL
            for (int i = 0; i < AT_ONCE; i++)
                raw[i] = load_16_bytes(whole_address(&slice, first + i * THREADS));
            UNROLL
            for (int i = 0; i < AT_ONCE; i++) {
                const Vector<DTYPE> logits = unpack<DTYPE>(raw[i]);
                store_aligned(strip_address(&dense, vector_id<DTYPE>(&slice, first + i * THREADS)),
                              dense.dtype,
                              output->kind == OUTPUT_PROBS
                                  ? outputs_as(OUTPUT_PROBS, output, logits)
                                  : outputs_as(OUTPUT_LOGPROBS, output, logits));
            }
            continue;
        }
        UNROLL
        for (int i = 0; i < AT_ONCE; i++)
            if (is_whole(&slice, first + i * THREADS) &&
                is_hot(first + i * THREADS, priority_value(cut)))
                raw[i] = load_16_bytes(whole_address(&slice, first + i * THREADS));
        UNROLL
        for (int i = 0; i < AT_ONCE; i++)
            if (first + i * THREADS < slice.vectors)
                write_vector<DTYPE>(*output, cut, raw[i], first + i * THREADS);
    }
}

// Fills the slice, and then writes its listed tokens one by one.
template <int DTYPE>
DEVICE void scatter_list(const Output *output, Priority cut) {
    const OnChip *chip = on_chip();
    const Slice slice = chip->slice;
    const Strip dense = *strip(OUT_DENSE);
    const Vector<DTYPE> fill = splat_vector<DTYPE>(output->fill);
    const bool aligned = is_aligned<DTYPE>(&dense, slice.first_id);
    NO_UNROLL
    for (int vector = thread_index(); vector < slice.vectors; vector += THREADS) {
        const int id = vector_id<DTYPE>(&slice, vector);
        if (aligned && is_whole(&slice, vector))
            store_aligned(strip_address(&dense, id), dense.dtype, fill);
        else
            store_each<DTYPE>(dense.data, dense.step, dense.dtype, id, dense.length, fill);
    }
    block_sync(); // the fill is written before any token is written over it
    NO_UNROLL
    for (int i = thread_index(); i < chip->listed; i += THREADS) {
        const Priority token = chip->list[i];
        if (token >= cut &&
            is_below(priority_id(token) - slice.first_id, slice.vectors * Vector<DTYPE>::SIZE))
            strip_set_float(&dense, priority_id(token),
                            output_value(output, priority_value(token)));
    }
}

INLINE void backend_write(Row *row, const Output *output, Priority cut) {
    if (Meeting *meeting = has_clusters() ? NULL : on_chip()->meeting) {
        if (thread_index() == 0) {
            meeting->output = *output;
            meeting->cut = cut;
        }
        return;
    }
    // The list does not tell 0.0 from -0.0.
    const bool may_copy_zero =
        output->kind == OUTPUT_LOGITS && priority_value(cut) <= 0.0F && row->max >= 0.0F;
    if (output->kind == OUTPUT_FILL)
        fill_dense(*strip(OUT_DENSE), output->fill, row_worker(row), row_workers(row));
    else if (is_listed(cut) && !may_copy_zero)
        FOR_DTYPE(row, scatter_list, output, cut);
    else
        FOR_DTYPE(row, write_slice, output, cut);
}

// A listed token's place is the number of tokens ahead of it.
DEVICE void write_top_range(const Output *output, Range range, int first_place, int count) {
    const OnChip *chip = on_chip();
    const int listed = chip->listed;
    for (int i = thread_index(); i < listed && chip->block_in_cluster == 0; i += THREADS) {
        const Priority priority = chip->list[i];
        if (!in_range(range, priority)) continue;
        int place = first_place;
        for (int other = 0; other < listed; other++)
            place += in_range(Range{priority + 1, range.highest}, chip->list[other]);
        if (place < count) write_top_token(&chip->task, output, place, priority);
    }
}

// Takes THREADS tokens at a time, as the work of placing them grows with the square of their
// number.
INLINE void backend_write_top(Row *row, const Output *output, int count) {
    // A place stays empty where the row changes meanwhile.
    for (int place = thread_index(); place < count && on_chip()->block_in_cluster == 0;
         place += THREADS)
        write_top_padding(&on_chip()->task, place, -INFINITY);
    block_sync(); // the padding is written before any token is written over it
    Range range = range_from(0, row->max);
    for (int first = 0; first < count; first += THREADS) {
        range.lowest = row_select(row, measure_count(), (uint64_t)smaller(first + THREADS, count),
                                  KEEP_ALL, 0);
        if (!is_listed(range.lowest) && !FOR_DTYPE(row, list_range, range, false)) return;
        write_top_range(output, range, first, count);
        range.highest = range.lowest - 1;
    }
}

#endif
