# The one description of the build. setup.py and the tests drive it too. See docs/c.md.
cmake_minimum_required(VERSION 3.22...3.28)

set(version_file "${CMAKE_CURRENT_SOURCE_DIR}/sampler/__init__.py")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${version_file}")
file(STRINGS "${version_file}" version REGEX "^__version__ = ")
string(REGEX MATCH "[0-9][^\"]*" version "${version}")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" release "${version}") # without a suffix such as .dev0
project(sampler VERSION ${release} DESCRIPTION "Fused LLM token sampling" LANGUAGES C)

string(COMPARE EQUAL "${CMAKE_SYSTEM_NAME}" Linux is_linux)
option(SAMPLER_CUDA "Build the CUDA kernels" ${is_linux})
set(SAMPLER_CUDA_ARCHS "" CACHE STRING "Build kernels for these architectures alone, as in 80,90")
set(SAMPLER_SANITIZE "" CACHE STRING "Instrument the C code, as in address,undefined")
set(SAMPLER_PYTHON_INCLUDES "" CACHE STRING "For setup.py: where Python's and NumPy's headers are")
option(SAMPLER_EMULATOR "For the tests: build the extension on emulated GPUs instead" OFF)

# ---- Sources -------------------------------------------------------------------------------------

file(GLOB library_sources CONFIGURE_DEPENDS kernels/*.c kernels/api/*.c kernels/cpu/*.c)
file(GLOB no_cuda_sources CONFIGURE_DEPENDS kernels/no_cuda/*.c)
file(GLOB cuda_host_sources CONFIGURE_DEPENDS kernels/cuda/*.c)
file(GLOB cuda_sources CONFIGURE_DEPENDS kernels/cuda/*.cu)
file(GLOB extension_sources CONFIGURE_DEPENDS csrc/*.c)

# ---- Flags, which are the same in every build type -----------------------------------------------

set(sanitize_flags "")
if(SAMPLER_SANITIZE)
    # At -O3, instrumented code takes minutes to compile.
    set(sanitize_flags
        -O1 -fsanitize=${SAMPLER_SANITIZE} -fno-sanitize-recover=all -DSAMPLER_ASSERTS)
endif()

set(c_flags
    -O3 -g1 -std=gnu11 -fno-math-errno -fno-wrapv -pthread -fvisibility=hidden -Wall -Wextra
    # Every back end gives the same bits only if no compiler fuses a multiply with an add.
    -ffp-contract=off
    # Our code is already in vectors, and packing its scalar stores into more only slows it.
    -fno-tree-slp-vectorize
    "-DSAMPLER_VERSION=\"${version}\""
    ${sanitize_flags})
set(nvcc_flags -O3 -std=c++17 -fmad=false -Xcompiler=-fPIC,-fvisibility=hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

set(link_flags -pthread ${sanitize_flags})
if(is_linux)
    list(APPEND link_flags
        # The library calls its own public functions directly, and not through the PLT.
        LINKER:-Bsymbolic-functions
        # Our copy of the CUDA runtime must never stand in for PyTorch's, nor theirs for ours.
        LINKER:--exclude-libs,ALL
        # The pool's threads never end, so their code must outlast a dlclose.
        LINKER:-z,nodelete)
endif()

# ---- Targets -------------------------------------------------------------------------------------

# Each is in a folder of its own, because `cmake --fresh` drops the objects of this one.
if(SAMPLER_EMULATOR)
    add_subdirectory(tests/emulator)
else()
    add_subdirectory(kernels)
    if(SAMPLER_PYTHON_INCLUDES)
        add_subdirectory(csrc)
    endif()
endif()
