cmake_minimum_required(VERSION 3.19)
project(holopool LANGUAGES CXX)

option(HOLOPOOL_WERROR "Treat compiler warnings as errors" OFF)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

# With no import, since in a cross build they are for the other architecture. DLPack publishes no
# wheel of its own: its makers ship its header in apache-tvm-ffi.
foreach(package tvm_ffi numpy)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import importlib.util as u; print(*u.find_spec('${package}').submodule_search_locations)"
    OUTPUT_VARIABLE ${package} OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endforeach()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS native/*.cpp)
list(FILTER sources EXCLUDE REGEX "native/preload/")
nanobind_add_module(_core NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
# One translation unit builds in a third of the time, and lets the hot path be inlined.
set_target_properties(_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_features(_core PRIVATE cxx_std_17)
target_include_directories(_core PRIVATE native)
target_include_directories(_core SYSTEM PRIVATE ${tvm_ffi}/include ${numpy}/_core/include)
target_compile_definitions(_core PRIVATE $<$<CONFIG:Debug>:HOLOPOOL_DEBUG>)
target_compile_options(_core PRIVATE -Wall -Wextra $<$<BOOL:${HOLOPOOL_WERROR}>:-Werror>)
# Vectorised copies of fields that were just written one by one stall the hot path.
target_compile_options(_core PRIVATE -fno-tree-vectorize -fno-plt)
target_link_libraries(_core PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# Every process under `holopool run` loads this, so it must bring in no C++ library.
add_library(_preload MODULE native/preload/preload.cpp)
set_target_properties(_preload PROPERTIES PREFIX "" CXX_VISIBILITY_PRESET hidden)
target_compile_features(_preload PRIVATE cxx_std_17)
target_include_directories(_preload SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
target_compile_options(_preload PRIVATE -fno-exceptions -Wall -Wextra
                                        $<$<BOOL:${HOLOPOOL_WERROR}>:-Werror>)
target_link_options(_preload PRIVATE -Wl,--as-needed)
target_link_libraries(_preload PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

install(TARGETS _core _preload LIBRARY DESTINATION holopool)
