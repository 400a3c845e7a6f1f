// Prepares the kernels, and queues a job's launches in the shape that the launch table chooses.
#include "launch.h"

#include "launch_table.cuh"
#include "meetings.h"
#include "row_kernel.cuh"
#include "short_kernel.cuh"

#include <mutex>

static_assert(sizeof(Launch) <= 4096, "kernel parameters");

enum {
    MOST_ROWS_PER_LAUNCH = 1 << 24,
    // An estimate of one wave of rows with the longest usual histories.
    WORKSPACE_BYTES = 128 << 20,
    // From this driver on, a capture takes a launch that may start early.
    EARLY_START_DRIVER = 12030,
};

// By kernel_dtype.
static const void *const row_kernels[] = {(const void *)row_kernel<SAMPLER_FLOAT32>,
                                          (const void *)row_kernel<SAMPLER_FLOAT16>,
                                          (const void *)row_kernel<SAMPLER_BFLOAT16>};
static const void *const short_kernels[] = {(const void *)short_softmax_kernel<SAMPLER_FLOAT32>,
                                            (const void *)short_softmax_kernel<SAMPLER_FLOAT16>,
                                            (const void *)short_softmax_kernel<SAMPLER_BFLOAT16>};

#define RETURN_IF_FAILED(call)                                                                     \
    do {                                                                                           \
        const cudaError_t error = (call);                                                          \
        if (error != cudaSuccess) return error;                                                    \
    } while (0)

// One launch's configuration, with room for its attributes.
struct Configuration : cudaLaunchConfig_t {
    cudaLaunchAttribute attributes[2] = {};

    Configuration(const Card *card, int64_t blocks, int threads, int cluster_shift,
                  size_t shared_bytes)
        : cudaLaunchConfig_t{
              dim3((unsigned)blocks), dim3(threads), shared_bytes, NULL, attributes, 0} {
        if (cluster_shift > 0) {
            attributes[numAttrs].id = cudaLaunchAttributeClusterDimension;
            attributes[numAttrs++].val.clusterDim = {1U << cluster_shift, 1, 1};
        }
        if (card->starts_early) {
            attributes[numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
            attributes[numAttrs++].val.programmaticStreamSerializationAllowed = 1;
        }
    }
};

static cudaError_t queue(const void *kernel, Launch *launch, Configuration &&config,
                         cudaStream_t stream) {
    void *arguments[] = {launch};
    config.stream = stream;
    return cudaLaunchKernelExC(&config, kernel, arguments);
}

// CUDA would otherwise load each at its first launch, and may then wait for the whole GPU.
static cudaError_t load_kernel(const void *kernel) {
    cudaFuncAttributes attributes;
    return cudaFuncGetAttributes(&attributes, kernel);
}

cudaError_t prepare_card(int device, Card *card) {
    int major = 0;
    int driver = 0;
    *card = Card{};
    RETURN_IF_FAILED(
        cudaDeviceGetAttribute(&card->multiprocessors, cudaDevAttrMultiProcessorCount, device));
    RETURN_IF_FAILED(cudaDeviceGetAttribute(&card->l2_bytes, cudaDevAttrL2CacheSize, device));
    RETURN_IF_FAILED(cudaDeviceGetAttribute(&card->shared_bytes_per_block,
                                            cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
    RETURN_IF_FAILED(cudaDeviceGetAttribute(&card->shared_bytes_per_multiprocessor,
                                            cudaDevAttrMaxSharedMemoryPerMultiprocessor, device));
    RETURN_IF_FAILED(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
    RETURN_IF_FAILED(cudaDriverGetVersion(&driver));
    card->has_clusters = major >= 9; // as the kernels were compiled to assume
    RETURN_IF_FAILED(load_kernel((const void *)settle_kernel));
    for (const void *kernel : short_kernels) RETURN_IF_FAILED(load_kernel(kernel));
    for (const void *kernel : row_kernels) {
        RETURN_IF_FAILED(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                              card->shared_bytes_per_block));
        if (card->has_clusters)
            RETURN_IF_FAILED(
                cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
    }

    card->resident_clusters[0] =
        card->multiprocessors * blocks_per_multiprocessor(card, sizeof(OnChip));
    for (int shift = 1; card->has_clusters && shift <= LARGEST_SPLIT_SHIFT; shift++) {
        const Configuration config(card, 1 << shift, THREADS, shift, sizeof(OnChip));
        if (cudaOccupancyMaxActiveClusters(&card->resident_clusters[shift], row_kernels[0],
                                           &config) != cudaSuccess) {
            // Some cards, and some partitions of cards, refuse the larger clusters.
            card->resident_clusters[shift] = 0;
            (void)cudaGetLastError();
            break;
        }
    }
    card->starts_early = card->has_clusters && driver >= EARLY_START_DRIVER;
    return cudaSuccess;
}

// Moves on to the next rows, at most `most` of them. Returns how many, 0 at the job's end.
static int64_t next_rows(Launch *launch, int64_t most) {
    const int64_t left = job_rows(&launch->job) - launch->end_row;
    launch->first_row = launch->end_row;
    launch->end_row += left < most ? left : most;
    return launch->end_row - launch->first_row;
}

// While one of these lives, allocating cannot break a capture of some other stream.
struct RelaxedCapture {
    const bool is_needed;
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;

    explicit RelaxedCapture(bool is_needed) : is_needed(is_needed) { exchange(); }
    ~RelaxedCapture() { exchange(); }
    RelaxedCapture(const RelaxedCapture &) = delete;
    RelaxedCapture &operator=(const RelaxedCapture &) = delete;
    void exchange() {
        if (is_needed) cudaThreadExchangeStreamCaptureMode(&mode);
    }
};

// Every stage of the launch's rows.
static cudaError_t queue_stages(Launch *launch, const Card *card, Shape shape, size_t shared_bytes,
                                cudaStream_t stream) {
    const Job *job = &launch->job;
    const int64_t blocks = (launch->end_row - launch->first_row) * shape.replicas
                           << shape.split_shift;
    const auto queue_stage = [&](Stage stage) {
        launch->stage = stage;
        return queue(
            row_kernels[logits_dtype(job)], launch,
            {card, blocks, shape.threads, card->has_clusters ? shape.split_shift : 0, shared_bytes},
            stream);
    };
    if (shape.first_stage == STAGE_LEAN) launch->lean = lean_job_of(job, launch->first_row);
    if (!launch->meetings) return queue_stage(shape.first_stage);

    // Another thread's launches on this stream must not come between these, and use the meetings.
    static std::mutex lock;
    const std::lock_guard<std::mutex> locked(lock);
    RETURN_IF_FAILED(queue_stage(shape.first_stage));
    if (shape.first_stage == STAGE_SCAN_ONLY) RETURN_IF_FAILED(queue_stage(STAGE_WEIGH));
    return job_has(job, OUT_DENSE) ? queue_stage(STAGE_WRITE) : cudaSuccess;
}

static cudaError_t launch_rows(Launch *launch, const Card *card, const LaunchOverride *override,
                               Shape shape, int most_rows, cudaStream_t stream) {
    const Job *job = &launch->job;
    const int64_t rows = job_rows(job);
    const bool meets =
        !card->has_clusters && shape.split_shift > 0 && shape.first_stage != STAGE_WHOLE;
    const int table_shift = meets ? 0 : shape.split_shift; // as the last block takes all of the row
    const int capacity = patch_capacity(job, table_shift);
    // A slice's table can be the larger one, as a short bitmap has only one level.
    const size_t table_bytes = wider(patch_table_bytes(job, capacity, table_shift),
                                     patch_table_bytes(job, capacity, shape.split_shift));
    launch->end_row = 0;
    launch->replicas = shape.replicas;
    launch->split_shift = shape.split_shift;
    launch->patch_capacity = capacity;
    launch->table_words = table_bytes / sizeof(uint32_t);
    launch->settings_may_change = settings_may_change(job);
    launch->workspace = NULL;

    const RelaxedCapture relaxed(meets || table_bytes > 0);
    Meetings meetings = {NULL, false};
    if (meets)
        RETURN_IF_FAILED(take_meetings(card, stream, rows * sizeof(Meeting),
                                       most_meetings(card) * sizeof(Meeting), &meetings));
    launch->meetings = (Meeting *)meetings.memory;
    cudaError_t error = cudaSuccess;
    // Launches take turns with one workspace, so that it does not grow with the batch.
    if (table_bytes > 0 &&
        (override->edits_in_global ||
         !fits_on_chip(table_bytes, card,
                       rows * shape.replicas << (shape.split_shift - table_shift), table_shift))) {
        const size_t row_bytes = table_bytes * shape.replicas << shape.split_shift;
        most_rows = smaller(most_rows, (int)(WORKSPACE_BYTES / row_bytes) + 1);
        error = cudaMallocFromPoolAsync((void **)&launch->workspace,
                                        row_bytes * (rows < most_rows ? rows : most_rows),
                                        card->pool, stream);
    }
    const size_t shared_bytes = sizeof(OnChip) + (launch->workspace ? 0 : table_bytes);
    while (!error && next_rows(launch, most_rows) > 0)
        error = queue_stages(launch, card, shape, shared_bytes, stream);
    for (void *memory :
         {(void *)launch->workspace, meetings.is_temporary ? meetings.memory : NULL}) {
        const cudaError_t freed = memory ? cudaFreeAsync(memory, stream) : cudaSuccess;
        if (!error) error = freed;
    }
    return error;
}

// A stream may have fewer multiprocessors than its card, as in a green context.
static cudaError_t launch_in_any_shape(Launch *launch, const Card *card,
                                       const LaunchOverride *override, int most_rows,
                                       cudaStream_t stream) {
    for (int largest_shift = LARGEST_SPLIT_SHIFT;;) {
        const Shape shape = choose_shape(&launch->job, card, override, largest_shift);
        const cudaError_t error = launch_rows(launch, card, override, shape, most_rows, stream);
        const bool is_refused =
            error == cudaErrorInvalidClusterSize || error == cudaErrorLaunchOutOfResources;
        if (!is_refused || shape.split_shift == 0 || launch->first_row > 0) return error;
        (void)cudaGetLastError();
        largest_shift = shape.split_shift - 1;
    }
}

static cudaError_t launch_short_rows(Launch *launch, const Card *card, int most_rows,
                                     cudaStream_t stream) {
    for (int64_t count = 0; (count = next_rows(launch, most_rows)) > 0;)
        RETURN_IF_FAILED(queue(short_kernels[logits_dtype(&launch->job)], launch,
                               {card, ((count << launch->team_shift) + THREADS - 1) / THREADS,
                                THREADS, 0, sizeof(TeamExchange)},
                               stream));
    return cudaSuccess;
}

cudaError_t launch_job(const Job *job, const Card *card, const LaunchOverride *override,
                       cudaStream_t stream) {
    Launch launch;
    memset(&launch, 0, offsetof(Launch, job));
    launch.job = *job;
    const int most_rows =
        override->rows_per_launch > 0 ? override->rows_per_launch : MOST_ROWS_PER_LAUNCH;
    if (is_softmax(job) && !override->general_only) {
        launch.team_shift = team_shift(job);
        if (1 << launch.team_shift <= THREADS)
            return launch_short_rows(&launch, card, most_rows, stream);
    }
    RETURN_IF_FAILED(launch_in_any_shape(&launch, card, override, most_rows, stream));
    if (!is_verifier(job->function)) return cudaSuccess;
    return queue((const void *)settle_kernel, &launch,
                 {card, (job->shape[0] + THREADS - 1) / THREADS, THREADS, 0, 0}, stream);
}
