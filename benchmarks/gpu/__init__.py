"""The GPU benchmark: kernel durations with a cold L2, and a sweep of launch shapes."""
