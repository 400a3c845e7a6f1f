// The launch table: how many blocks share a row, and where its table of patches lives.
#include "launch.h"

#include "row_kernel.cuh"
#include "short_kernel.cuh"

static_assert(sizeof(Launch) <= 4096, "kernel parameters");

enum {
    LARGEST_CLUSTER_SHIFT = 4,
    // An estimate: in a smaller slice a thread has at most one vector, so splitting it saves no
    // time.
    FEWEST_SLICE_VECTORS = 384,
    MOST_ROWS_PER_LAUNCH = 1 << 24,
    // An estimate of one wave of rows with the longest usual histories.
    WORKSPACE_BYTES = 128 << 20,
    // The driver keeps this much shared memory for each block.
    RESERVED_SHARED_BYTES = 1024,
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

// `cluster` is where the configuration's one attribute lives.
static cudaLaunchConfig_t configure(int64_t blocks, int cluster_shift, size_t shared_bytes,
                                    cudaStream_t stream, cudaLaunchAttribute *cluster) {
    cluster->id = cudaLaunchAttributeClusterDimension;
    cluster->val.clusterDim.x = 1U << cluster_shift;
    cluster->val.clusterDim.y = cluster->val.clusterDim.z = 1;
    cudaLaunchConfig_t config = {};
    config.gridDim.x = (unsigned)blocks;
    config.blockDim.x = THREADS;
    config.gridDim.y = config.gridDim.z = config.blockDim.y = config.blockDim.z = 1;
    config.dynamicSmemBytes = shared_bytes;
    config.stream = stream;
    config.attrs = cluster;
    config.numAttrs = cluster_shift > 0;
    return config;
}

static cudaError_t queue(const void *kernel, Launch *launch, int64_t blocks, size_t shared_bytes,
                         cudaStream_t stream) {
    cudaLaunchAttribute cluster = {};
    const cudaLaunchConfig_t config =
        configure(blocks, launch->cluster_shift, shared_bytes, stream, &cluster);
    void *arguments[] = {launch};
    return cudaLaunchKernelExC(&config, kernel, arguments);
}

static int blocks_per_multiprocessor(const Card *card, size_t shared_bytes) {
    return larger(1, smaller(BLOCKS_PER_SM, (int)(card->shared_bytes_per_multiprocessor /
                                                  (shared_bytes + RESERVED_SHARED_BYTES))));
}

cudaError_t prepare_card(int device, Card *card) {
    int has_clusters = 0;
    *card = Card{};
    RETURN_IF_FAILED(
        cudaDeviceGetAttribute(&card->multiprocessors, cudaDevAttrMultiProcessorCount, device));
    RETURN_IF_FAILED(cudaDeviceGetAttribute(&card->l2_bytes, cudaDevAttrL2CacheSize, device));
    RETURN_IF_FAILED(cudaDeviceGetAttribute(&card->shared_bytes_per_block,
                                            cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
    RETURN_IF_FAILED(cudaDeviceGetAttribute(&card->shared_bytes_per_multiprocessor,
                                            cudaDevAttrMaxSharedMemoryPerMultiprocessor, device));
    RETURN_IF_FAILED(cudaDeviceGetAttribute(&has_clusters, cudaDevAttrClusterLaunch, device));
    for (const void *kernel : row_kernels) {
        RETURN_IF_FAILED(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                              card->shared_bytes_per_block));
        if (has_clusters)
            RETURN_IF_FAILED(
                cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
    }

    card->resident_clusters[0] =
        card->multiprocessors * blocks_per_multiprocessor(card, sizeof(OnChip));
    for (int shift = 1; has_clusters && shift <= LARGEST_CLUSTER_SHIFT; shift++) {
        cudaLaunchAttribute cluster = {};
        const cudaLaunchConfig_t config =
            configure(1 << shift, shift, sizeof(OnChip), NULL, &cluster);
        if (cudaOccupancyMaxActiveClusters(&card->resident_clusters[shift], row_kernels[0],
                                           &config) != cudaSuccess) {
            // Some cards, and some partitions of cards, refuse the larger clusters.
            card->resident_clusters[shift] = 0;
            (void)cudaGetLastError();
            break;
        }
    }
    return cudaSuccess;
}

// Whether the settings promise that only a few tiles of each row are read again.
static bool reads_rows_once(const Job *job) {
    const Filters filters = filters_of_all_rows(job);
    if (job->races && !job_has(job, OUT_DENSE) && !job_may_use(job, IS_FILTER)) return true;
    return (filters.top_k > 0 && filters.top_k <= MOST_LISTED_COUNT) || filters.min_p > 0.0F ||
           job_has(job, ARG_ALLOWED_IDS);
}

// Draft tokens and parents count, as each node takes its own token or depth as a setting.
static bool settings_may_change(const Job *job) {
    bool any = false;
    FOR_EACH_ARRAY (job, word) {
        const Operand *array = array_at(job, word);
        any |= array->place == PLACE_DEVICE &&
               (array->id < FIRST_VECTOR_ARG || array->id == ARG_DRAFT_TOKENS ||
                array->id == ARG_PARENTS);
    }
    return any;
}

static int logits_dtype(const Job *job) { return kernel_dtype(job_array(job, ARG_LOGITS)->dtype); }

static int patch_capacity(const Job *job, int cluster_shift) {
    return most_patches(job, slice_words(job_row_length(job), logits_dtype(job), cluster_shift));
}

static size_t patch_table_bytes(const Job *job, int cluster_shift) {
    const int capacity = patch_capacity(job, cluster_shift);
    const int words = slice_words(job_row_length(job), logits_dtype(job), cluster_shift);
    return capacity == 0 ? 0 : sizeof(uint32_t) * patch_table_words(job, words, capacity);
}

// A table may not be so large that an SM holds one block instead of two, unless there are SMs to
// spare. That exception is only for clusters of up to 4 blocks: the card was asked about larger
// ones at two blocks an SM, and might not place them at one.
static bool table_fits_on_chip(const Job *job, const Card *card, int64_t clusters,
                               int cluster_shift) {
    const size_t bytes = sizeof(OnChip) + patch_table_bytes(job, cluster_shift);
    if (bytes > (size_t)card->shared_bytes_per_block) return false;
    if (cluster_shift <= 2 && clusters << cluster_shift <= card->multiprocessors) return true;
    return blocks_per_multiprocessor(card, bytes) ==
           blocks_per_multiprocessor(card, sizeof(OnChip));
}

static int choose_cluster_shift(const Job *job, const Card *card, const LaunchOverride *override,
                                int64_t clusters) {
    const int length = job_row_length(job);
    const int64_t row_bytes = (int64_t)length * element_bytes(logits_dtype(job));
    int shift = 0;
    for (; shift < LARGEST_CLUSTER_SHIFT && card->resident_clusters[shift + 1] > 0; shift++) {
        if (override->cluster_blocks > 0) {
            if (1 << shift >= override->cluster_blocks) break;
            continue;
        }
        if (slice_vectors(length, logits_dtype(job), shift + 1) < FEWEST_SLICE_VECTORS) break;
        const int64_t rows_in_flight =
            clusters < card->resident_clusters[shift] ? clusters : card->resident_clusters[shift];
        const bool still_one_wave = clusters <= card->resident_clusters[shift + 1];
        // Three quarters is an estimate of how much of L2 the rows can keep.
        const bool spills_from_l2 =
            !reads_rows_once(job) && rows_in_flight * row_bytes > (int64_t)card->l2_bytes * 3 / 4;
        const bool brings_table_on_chip = !table_fits_on_chip(job, card, clusters, shift) &&
                                          table_fits_on_chip(job, card, clusters, shift + 1);
        if (!still_one_wave && !spills_from_l2 && !brings_table_on_chip) break;
    }
    return shift;
}

// Idle multiprocessors share a row's many draws, unless the row may be overwritten meanwhile.
static int choose_replicas(const Job *job, const Card *card) {
    if (job_has(job, OUT_DENSE)) return 1;
    return larger(1, smaller(job_array(job, OUT_TOKENS)->length / THREADS,
                             (int)(card->resident_clusters[0] / job_rows(job))));
}

// Moves on to the next rows, at most `most` of them. Returns how many, 0 at the job's end.
static int64_t next_rows(Launch *launch, int64_t most) {
    const int64_t left = job_rows(&launch->job) - launch->end_row;
    launch->first_row = launch->end_row;
    launch->end_row += left < most ? left : most;
    return launch->end_row - launch->first_row;
}

static cudaError_t launch_rows(Launch *launch, const Card *card, const LaunchOverride *override,
                               int most_rows, cudaStream_t stream) {
    const Job *job = &launch->job;
    const int64_t rows = job_rows(job);
    launch->replicas = choose_replicas(job, card);
    launch->cluster_shift = choose_cluster_shift(job, card, override, rows * launch->replicas);
    launch->slice_vectors =
        slice_vectors(job_row_length(job), logits_dtype(job), launch->cluster_shift);
    launch->patch_capacity = patch_capacity(job, launch->cluster_shift);
    launch->settings_may_change = launch->cluster_shift > 0 && settings_may_change(job);
    const int64_t blocks_per_row = (int64_t)launch->replicas << launch->cluster_shift;
    const size_t table_bytes = patch_table_bytes(job, launch->cluster_shift);

    // Launches take turns with one workspace, so that it does not grow with the batch.
    if (table_bytes > 0 &&
        (override->edits_in_global ||
         !table_fits_on_chip(job, card, rows * launch->replicas, launch->cluster_shift))) {
        const size_t row_bytes = table_bytes * blocks_per_row;
        most_rows = smaller(most_rows, (int)(WORKSPACE_BYTES / row_bytes) + 1);
        RETURN_IF_FAILED(cudaMallocFromPoolAsync((void **)&launch->workspace,
                                                 row_bytes * (rows < most_rows ? rows : most_rows),
                                                 card->pool, stream));
    }
    const size_t shared_bytes = sizeof(OnChip) + (launch->workspace ? 0 : table_bytes);
    cudaError_t launched = cudaSuccess;
    for (int64_t count = 0; launched == cudaSuccess && (count = next_rows(launch, most_rows)) > 0;)
        launched = queue(row_kernels[logits_dtype(job)], launch, count * blocks_per_row,
                         shared_bytes, stream);
    const cudaError_t freed =
        launch->workspace ? cudaFreeAsync(launch->workspace, stream) : cudaSuccess;
    return launched != cudaSuccess ? launched : freed;
}

// The threads that a short row needs, as a power of two. Rows that may start inside a vector need
// room for that.
static int team_shift(const Job *job) {
    const Operand *logits = job_array(job, ARG_LOGITS);
    uintptr_t offsets = (uintptr_t)logits->data;
    for (int axis = 0; axis < job->axes; axis++) offsets |= (uintptr_t)logits->stride[axis];
    const int lead = offsets % VECTOR_BYTES ? vector_elements(logits_dtype(job)) - 1 : 0;
    int shift = 0;
    while (SHORT_ELEMENTS << shift < logits->length + lead) shift++;
    return shift;
}

static cudaError_t launch_short_rows(Launch *launch, int most_rows, cudaStream_t stream) {
    for (int64_t count = 0; (count = next_rows(launch, most_rows)) > 0;)
        RETURN_IF_FAILED(queue(short_kernels[logits_dtype(&launch->job)], launch,
                               ((count << launch->team_shift) + THREADS - 1) / THREADS,
                               sizeof(TeamExchange), stream));
    return cudaSuccess;
}

cudaError_t launch_job(const Job *job, const Card *card, const LaunchOverride *override,
                       cudaStream_t stream) {
    Launch launch;
    memset(&launch, 0, offsetof(Launch, job));
    launch.job = *job;
    const int most_rows =
        override->rows_per_launch > 0 ? override->rows_per_launch : MOST_ROWS_PER_LAUNCH;
    if (is_softmax(job) && !override->no_short_rows) {
        launch.team_shift = team_shift(job);
        if (1 << launch.team_shift <= THREADS) return launch_short_rows(&launch, most_rows, stream);
    }
    RETURN_IF_FAILED(launch_rows(&launch, card, override, most_rows, stream));
    if (!is_verifier(job->function)) return cudaSuccess;
    launch.cluster_shift = 0;
    return queue((const void *)settle_kernel, &launch, (job->shape[0] + THREADS - 1) / THREADS, 0,
                 stream);
}
