"""Times `sampler` beside its peers and judges each speed target. See docs/benchmarks.md."""
