// What the library says of itself, and the settings of the whole process that no back end owns.
#include "../errors.h"
#include "../gpu.h"

const char *sampler_version(void) { return SAMPLER_VERSION; }

sampler_status sampler_gpu_override_launch(int cluster_blocks, int rows_per_launch,
                                           bool general_only, bool edits_in_global) {
    if (cluster_blocks < 0 || cluster_blocks > 16 || (cluster_blocks & (cluster_blocks - 1)) ||
        rows_per_launch < 0)
        return wrong_value("cluster_blocks must be 0, 1, 2, 4, 8 or 16 and rows_per_launch at "
                           "least 0, got %d and %d",
                           cluster_blocks, rows_per_launch);
    gpu_override_launch(
        (LaunchOverride){cluster_blocks, rows_per_launch, general_only, edits_in_global});
    return SAMPLER_OK;
}
