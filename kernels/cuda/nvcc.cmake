# Questions to nvcc. Each function sets the variable that its last argument names.

function(find_nvcc result)
    find_program(SAMPLER_NVCC nvcc DOC "The CUDA compiler")
    if(NOT SAMPLER_NVCC)
        message(FATAL_ERROR "There is no nvcc on PATH. Name one with -DSAMPLER_NVCC=..., "
                            "or pass -DSAMPLER_CUDA=0 for the CPU alone.")
    endif()
    file(REAL_PATH "${SAMPLER_NVCC}" nvcc) # through a link, it would not find its own files
    set(${result} "${nvcc}" PARENT_SCOPE)
endfunction()

function(ask_nvcc nvcc options result)
    execute_process(COMMAND "${nvcc}" ${options}
                    RESULT_VARIABLE status OUTPUT_VARIABLE answer ERROR_VARIABLE answer)
    if(NOT status EQUAL 0)
        message(FATAL_ERROR "${nvcc} failed (${status}):\n${answer}")
    endif()
    set(${result} "${answer}" PARENT_SCOPE)
endfunction()

function(nvcc_version nvcc result)
    ask_nvcc("${nvcc}" --version answer)
    string(REGEX MATCH ", V([0-9.]+)" _ "${answer}")
    if(CMAKE_MATCH_1 VERSION_LESS 12)
        message(FATAL_ERROR
            "sampler needs nvcc 12.0 or later, and ${nvcc} is ${CMAKE_MATCH_1}. Put a newer one first "
            "on PATH (see \"CUDA 12\" in README.md), or set SAMPLER_CUDA=0 for the CPU alone.")
    endif()
    set(${result} ${CMAKE_MATCH_1} PARENT_SCOPE)
endfunction()

# What to compile for, given SAMPLER_CUDA_ARCHS.
function(gpu_codes nvcc chosen result)
    ask_nvcc("${nvcc}" --list-gpu-code answer)
    string(REGEX MATCHALL "sm_[0-9a-z]+" known "${answer}")
    list(TRANSFORM known REPLACE sm_ "")
    # From 70 up, which is the first with __grid_constant__.
    list(FILTER known INCLUDE REGEX "^([7-9]|[0-9][0-9])[0-9]$")
    list(SORT known COMPARE NATURAL)

    set(wanted "")
    string(REGEX MATCHALL "[^,; \t\r\n]+" words "${chosen}")
    foreach(word IN LISTS words)
        string(REGEX REPLACE "^[sS][mM]_?|\\." "" arch "${word}")
        if(NOT arch IN_LIST known)
            list(JOIN known ", " choices)
            message(FATAL_ERROR
                "SAMPLER_CUDA_ARCHS has '${word}', but with ${nvcc} sampler builds only for ${choices}.")
        endif()
        list(APPEND wanted ${arch})
    endforeach()

    set(ptx "")
    if(NOT wanted)
        set(wanted 75 80 90 100 120)
        set(ptx compute_90) # which the driver compiles for a GPU that is newer than all of these
    endif()
    set(codes "")
    foreach(arch IN LISTS known)
        if(arch IN_LIST wanted)
            list(APPEND codes sm_${arch})
        endif()
    endforeach()
    set(${result} ${codes} ${ptx} PARENT_SCOPE)
endfunction()

# Where nvcc has its headers, which its own path does not tell: it may be a wrapper script, and conda
# keeps them under targets/. Debian's names none, as they are among the system's.
function(cuda_includes nvcc result)
    ask_nvcc("${nvcc}" "--dryrun;-E;-x;cu;/dev/null" answer)
    string(REGEX MATCH "#\\$ INCLUDES=([^\n]*)" _ "${answer}")
    separate_arguments(flags UNIX_COMMAND "${CMAKE_MATCH_1}")
    set(folders "")
    foreach(flag IN LISTS flags)
        if(flag MATCHES "^-I(.+)")
            cmake_path(SET folder NORMALIZE "${CMAKE_MATCH_1}")
            list(APPEND folders "${folder}")
        endif()
    endforeach()
    set(${result} "${folders}" PARENT_SCOPE)
endfunction()
