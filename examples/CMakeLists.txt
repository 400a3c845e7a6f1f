# Builds sample.c against an installed library: cmake -S examples -B build/example
cmake_minimum_required(VERSION 3.22)
project(sample LANGUAGES C)

find_package(sampler 0.2 REQUIRED)
add_executable(sample sample.c)
target_link_libraries(sample PRIVATE sampler::sampler)
