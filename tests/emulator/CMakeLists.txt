# The library, the extension and the emulator in one file, so that a copy of it is another machine.
enable_language(CXX)

file(GLOB probes CONFIGURE_DEPENDS *.cu)
file(GLOB runtime_sources CONFIGURE_DEPENDS *.cpp)
file(GLOB interpreter_sources CONFIGURE_DEPENDS sass/*.cpp)
set(kernel_sources ${cuda_sources} ${probes})
set(c_sources ${library_sources} ${cuda_host_sources} ${extension_sources})

set(cxx_flags -std=gnu++17 -O2 -g1 -fvisibility=hidden -Wall -Wextra)
set(kernel_flags
    -include "${CMAKE_CURRENT_SOURCE_DIR}/intrinsics.h" -fno-exceptions -march=native
    -ffp-contract=off -fno-math-errno -fno-strict-aliasing
    -Wno-unused-function -Wno-missing-field-initializers)
# Fibers jump between stacks, which these defences take for an attack.
set(runtime_flags -U_FORTIFY_SOURCE -fcf-protection=none -fno-optimize-sibling-calls)

# A real sanitizer takes the place of the emulator's own checks of plain loads and stores.
if(SAMPLER_SANITIZE)
    list(APPEND kernel_flags ${sanitize_flags} -O2) # below that, gcc cannot inline through a pointer
    list(FILTER runtime_sources EXCLUDE REGEX "/arithmetic\\.cpp$")
else()
    list(APPEND kernel_flags
        -fsanitize=thread --param=tsan-instrument-func-entry-exit=0
        -fsanitize=shift-exponent,float-cast-overflow,integer-divide-by-zero,bounds
        # A load or store that the source does not make would be reported as a race.
        -fno-hoist-adjacent-loads -fno-tree-loop-im -fno-tree-cselim)
endif()

set_property(SOURCE ${kernel_sources} PROPERTY LANGUAGE CXX)
set_property(SOURCE ${kernel_sources} PROPERTY COMPILE_OPTIONS ${cxx_flags} ${kernel_flags})
set_property(SOURCE ${runtime_sources} PROPERTY COMPILE_OPTIONS ${cxx_flags} ${runtime_flags})
set_property(SOURCE ${interpreter_sources} PROPERTY COMPILE_OPTIONS ${cxx_flags} -march=native
             -ffp-contract=off -frounding-math -Wno-missing-field-initializers)
set_property(SOURCE ${c_sources} PROPERTY COMPILE_OPTIONS ${c_flags} -O1
             -DSAMPLER_MODULE=_emulated "-DSAMPLER_CUDA_ARCHITECTURES=\"emulated\"")

add_library(_emulated MODULE ${kernel_sources} ${runtime_sources} ${interpreter_sources}
            ${c_sources})
target_compile_definitions(_emulated PRIVATE SAMPLER_ASSERTS SAMPLER_OBSERVED)
target_include_directories(_emulated PRIVATE include)
target_include_directories(_emulated SYSTEM PRIVATE ${SAMPLER_PYTHON_INCLUDES})
target_link_options(_emulated PRIVATE ${link_flags})
target_link_libraries(_emulated PRIVATE dl)
set_target_properties(_emulated PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
