# libsampler, and what a C user installs.

# A target of their own, or CMake would have them wait for nvcc.
add_library(sampler_c_objects OBJECT ${library_sources})
target_compile_options(sampler_c_objects PRIVATE ${c_flags})

add_library(sampler SHARED $<TARGET_OBJECTS:sampler_c_objects>)
add_library(sampler::sampler ALIAS sampler)
target_include_directories(sampler INTERFACE "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>")
target_link_options(sampler PRIVATE ${link_flags})
target_link_libraries(sampler PRIVATE m)
set_target_properties(sampler PROPERTIES LINKER_LANGUAGE C
                      PUBLIC_HEADER "include/sampler.h;include/sampler_llama.h")

# We call nvcc ourselves. CMake's CUDA language remembers a toolkit that has since been replaced,
# and links with the system libraries of nvcc's g++, which under conda are not the C compiler's.
if(SAMPLER_CUDA)
    include(cuda/nvcc.cmake)
    find_nvcc(nvcc)
    nvcc_version("${nvcc}" toolkit)
    gpu_codes("${nvcc}" "${SAMPLER_CUDA_ARCHS}" codes)
    cuda_includes("${nvcc}" includes)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${nvcc}")
    # Only so that commands change with a toolkit that is replaced in place: its files may be older.
    set(toolkit_flag -DSAMPLER_NVCC_VERSION=${toolkit})

    list(TRANSFORM codes REPLACE "^[a-z]+_(.+)$" "-gencode=arch=compute_\\1,code=\\0"
         OUTPUT_VARIABLE gencodes)
    # Not a DEPFILE, which puts cmake's own path into the command, and pip's is new every time.
    file(GLOB top_headers CONFIGURE_DEPENDS *.h)
    file(GLOB_RECURSE headers CONFIGURE_DEPENDS common/*.h cuda/*.h cuda/*.cuh include/*.h)
    foreach(source IN LISTS cuda_sources)
        cmake_path(GET source FILENAME name)
        add_custom_command(
            OUTPUT ${name}.o
            COMMAND "${nvcc}" ${nvcc_flags} ${gencodes} ${toolkit_flag} --threads=0
                    -c "${source}" -o ${name}.o
            DEPENDS "${source}" ${top_headers} ${headers}
            COMMENT "Building CUDA object ${name}.o"
            VERBATIM)
        target_sources(sampler PRIVATE ${name}.o)
    endforeach()

    list(JOIN codes " " architectures)
    target_sources(sampler_c_objects PRIVATE ${cuda_host_sources})
    target_include_directories(sampler_c_objects SYSTEM PRIVATE ${includes})
    set_property(SOURCE ${cuda_host_sources} PROPERTY COMPILE_OPTIONS
                 ${toolkit_flag} "-DSAMPLER_CUDA_ARCHITECTURES=\"${architectures}\"")
    foreach(folder IN LISTS includes)
        target_link_options(sampler PRIVATE "-L${folder}/../lib64" "-L${folder}/../lib")
    endforeach()
    target_link_libraries(sampler PRIVATE cudart_static stdc++ dl rt)
else()
    target_sources(sampler_c_objects PRIVATE ${no_cuda_sources})
endif()

# The Python package has its own layout, in csrc/CMakeLists.txt. A wheel cannot hold symbolic links,
# so there the library's one name is the one that -lsampler finds.
if(SAMPLER_PYTHON_INCLUDES)
    return()
endif()

# SOVERSION rises only when a program that was built with an earlier sampler.h would break.
set_target_properties(sampler PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(config_folder "${CMAKE_INSTALL_LIBDIR}/cmake/sampler")
install(TARGETS sampler EXPORT sampler-config INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(EXPORT sampler-config NAMESPACE sampler:: DESTINATION "${config_folder}")
write_basic_package_version_file(sampler-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/sampler-config-version.cmake" DESTINATION "${config_folder}")

# Paths start from the file's own, as `cmake --install --prefix` may yet move them all.
file(RELATIVE_PATH from_lib_to_include "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
file(CONFIGURE OUTPUT sampler.pc @ONLY CONTENT [[
libdir=${pcfiledir}/..
includedir=${libdir}/@from_lib_to_include@

Name: sampler
Description: @PROJECT_DESCRIPTION@
Version: @PROJECT_VERSION@
Cflags: -I${includedir}
Libs: -L${libdir} -lsampler
]])
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/sampler.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
