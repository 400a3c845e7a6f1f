// Runs a job: brings its host arguments to the GPU, launches it, and fetches its host results.
#include "device.h"
#include "packing.h"
#include "pinned.h"

#include "../common/bad_row.h"
#include "../common/task.h"

#include <stdlib.h>

enum { STAGED_ALIGNMENT = 256 };

static LaunchOverride launch_override;

void gpu_override_launch(LaunchOverride override) { launch_override = override; }

typedef struct {
    OperandId id;
    size_t offset;
    Packing packing;
} Staged;

// One block of device memory for all the host operands that do not travel inside the job.
typedef struct {
    char *block;
    size_t bytes;
    int count;
    Staged operands[OPERAND_COUNT];
    bool has_results;
} Stage;

static size_t round_up(size_t bytes, size_t multiple) {
    return (bytes + multiple - 1) / multiple * multiple;
}

static void stage_operand(Job *job, OperandId id, size_t *job_bytes, Stage *stage) {
    Operand *operand = job_array(job, id);
    if (operand->place != PLACE_HOST) return;
    Packing packing = plan_packing(job, id);
    if (id < FIRST_OUT && packing.bytes <= sizeof job->words - *job_bytes) {
        pack(&packing, (char *)job->words + *job_bytes);
        operand->place = PLACE_INLINE;
        operand->offset = (int64_t)*job_bytes;
        *job_bytes += round_up(packing.bytes, sizeof *job->words);
    } else {
        size_t offset = round_up(stage->bytes, STAGED_ALIGNMENT);
        stage->operands[stage->count++] = (Staged){id, offset, packing};
        stage->bytes = offset + packing.bytes;
        stage->has_results |= id >= FIRST_OUT;
    }
}

// Numbers come first, as they are small, and results last.
static void plan_stage(Job *job, Stage *stage) {
    stage->bytes = 0;
    stage->count = 0;
    stage->has_results = false;
    size_t job_bytes = job->first_data_word * sizeof *job->words;
    for (OperandId id = 0; id < OPERAND_COUNT; id++)
        if (job_has_array(job, id)) stage_operand(job, id, &job_bytes, stage);
}

// ---- Results stay on the GPU: nothing waits -----------------------------------------------------

static cudaError_t queue_upload(const Stage *stage, sampler_queue queue) {
    PinnedBuffer *buffer = NULL;
    cudaError_t error = take_pinned(queue.device, stage->bytes, &buffer);
    if (error) return error;
    for (int i = 0; i < stage->count; i++)
        pack(&stage->operands[i].packing, buffer->data + stage->operands[i].offset);
    error = cudaMemcpyAsync(stage->block, buffer->data, stage->bytes, cudaMemcpyHostToDevice,
                            queue.stream);
    cudaError_t returning = return_pinned(buffer, queue.stream);
    return error ? error : returning;
}

// ---- Results go to the host: the call waits anyway, so a batch of any size pins no memory -------

static cudaError_t copy_and_wait(void *to, const void *from, size_t bytes, cudaStream_t stream) {
    cudaError_t error = cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
    return error ? error : cudaStreamSynchronize(stream);
}

// Uploads an argument or downloads a result.
static cudaError_t transfer(const Stage *stage, const Staged *staged, cudaStream_t stream) {
    const Packing *packing = &staged->packing;
    if (packing->bytes == 0) return cudaSuccess;
    char *scratch = packing->is_dense ? NULL : malloc(packing->bytes);
    if (!packing->is_dense && !scratch) return cudaErrorMemoryAllocation;
    char *on_host = scratch ? scratch : packing->host;
    char *on_device = stage->block + staged->offset;
    cudaError_t error = cudaSuccess;
    if (staged->id < FIRST_OUT) {
        if (scratch) pack(packing, scratch);
        error = copy_and_wait(on_device, on_host, packing->bytes, stream);
    } else {
        error = copy_and_wait(on_host, on_device, packing->bytes, stream);
        if (scratch && !error) unpack(packing, scratch);
    }
    free(scratch);
    return error;
}

static cudaError_t run_and_fetch(Job *job, const Stage *stage, const Card *card,
                                 cudaStream_t stream, BadRow *first_bad) {
    uint64_t word = NO_BAD_ROW;
    cudaError_t error = copy_and_wait(job->first_bad_row, &word, sizeof word, stream);
    const Staged *staged = stage->operands;
    for (; !error && staged->id < FIRST_OUT; staged++) error = transfer(stage, staged, stream);
    if (!error) error = launch_job(job, card, &launch_override, stream);
    if (!error) error = copy_and_wait(&word, job->first_bad_row, sizeof word, stream);
    for (; !error && staged < stage->operands + stage->count; staged++)
        error = transfer(stage, staged, stream);
    if (!error) *first_bad = bad_row_of(word);
    return error;
}

// ---- Either way --------------------------------------------------------------------------------

static cudaError_t stage_and_launch(Job *job, DeviceScope *scope, sampler_queue queue,
                                    BadRow *first_bad) {
    const Card *card = scope->card;
    Stage stage;
    plan_stage(job, &stage);
    if (stage.count == 0) return launch_job(job, card, &launch_override, queue.stream);

    size_t word_offset = round_up(stage.bytes, sizeof(uint64_t));
    cudaError_t error = relax_capture(scope);
    if (!error)
        error = cudaMallocFromPoolAsync((void **)&stage.block, word_offset + sizeof(uint64_t),
                                        card->pool, queue.stream);
    if (error) return error;
    for (int i = 0; i < stage.count; i++) {
        Operand *operand = job_array(job, stage.operands[i].id);
        operand->place = PLACE_DEVICE;
        operand->data = stage.block + stage.operands[i].offset;
    }
    if (stage.has_results) {
        job->first_bad_row = (uint64_t *)(stage.block + word_offset);
        error = run_and_fetch(job, &stage, card, queue.stream, first_bad);
    } else {
        error = queue_upload(&stage, queue);
        if (!error) error = launch_job(job, card, &launch_override, queue.stream);
    }
    cudaError_t freeing = cudaFreeAsync(stage.block, queue.stream);
    return error ? error : freeing;
}

sampler_status gpu_run(Job *job, sampler_queue queue, BadRow *first_bad) {
    // A history that no row reads is not worth copying.
    if (job_has(job, ARG_HISTORY) && !job_may_use(job, READS_HISTORY))
        job_array(job, ARG_HISTORY)->place = PLACE_DEVICE;
    DeviceScope scope;
    TRY(visit_device(queue.device, &scope));
    return leave_device(
        &scope, job_rows(job) == 0 ? cudaSuccess : stage_and_launch(job, &scope, queue, first_bad));
}
