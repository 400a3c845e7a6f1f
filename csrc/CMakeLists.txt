# sampler._core. setup.py installs it, libsampler and the header into the package's folder.

add_library(sampler_core MODULE ${extension_sources})
target_compile_options(sampler_core PRIVATE ${c_flags})
target_include_directories(sampler_core SYSTEM PRIVATE ${SAMPLER_PYTHON_INCLUDES})
target_link_options(sampler_core PRIVATE ${link_flags})
target_link_libraries(sampler_core PRIVATE sampler m)
set_target_properties(sampler_core PROPERTIES
                      PREFIX "" OUTPUT_NAME _core SUFFIX .abi3.so BUILD_WITH_INSTALL_RPATH ON)

if(APPLE)
    set_target_properties(sampler_core PROPERTIES INSTALL_RPATH @loader_path)
    target_link_options(sampler_core PRIVATE LINKER:-undefined,dynamic_lookup) # Python's symbols
else()
    set_target_properties(sampler_core PROPERTIES INSTALL_RPATH $ORIGIN)
    # The older kind of search path comes before LD_LIBRARY_PATH, which may hold another libsampler.
    target_link_options(sampler_core PRIVATE LINKER:--disable-new-dtags)
    # A short row takes under a microsecond, and a dozen calls into the library.
    target_compile_options(sampler_core PRIVATE -fno-plt)
endif()

install(TARGETS sampler_core LIBRARY DESTINATION .)
install(PROGRAMS $<TARGET_FILE:sampler> DESTINATION .)
install(DIRECTORY ../kernels/include DESTINATION .)
