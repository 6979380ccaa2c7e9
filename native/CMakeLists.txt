set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Most of the compile time goes into headers, so each target reads them once.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
add_compile_options(-Wall -Wextra -Wshadow -Wconversion)
find_package(Threads REQUIRED)

if(RAIDEN_SANITIZERS)
  add_compile_options(-O1 -gline-tables-only -fsanitize=${RAIDEN_SANITIZERS} -fno-sanitize-recover=all)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${RAIDEN_SANITIZERS})
endif()

file(GLOB engine_sources CONFIGURE_DEPENDS src/*.cc)
add_library(raiden STATIC ${engine_sources})
target_include_directories(raiden PUBLIC src)
target_link_libraries(raiden PUBLIC Threads::Threads)
target_compile_options(raiden PRIVATE $<$<CONFIG:Release>:-O2>)

# No byte of a payload passes through the runner or the bindings, so they are built for a quick
# install, with little optimisation.
file(GLOB runner_sources CONFIGURE_DEPENDS runner/*.cc)
add_executable(h2h_benchmark_runner ${runner_sources})
target_link_libraries(h2h_benchmark_runner PRIVATE raiden)
target_compile_options(h2h_benchmark_runner PRIVATE -O0)

if(RAIDEN_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  file(GLOB binding_sources CONFIGURE_DEPENDS python/*.cc)
  pybind11_add_module(_native NO_EXTRAS ${binding_sources})
  target_link_libraries(_native PRIVATE raiden)
  target_compile_options(_native PRIVATE -O1)
endif()

if(RAIDEN_SANITIZERS)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/*_test.cc)
  add_executable(engine_tests tests/main.cc ${test_sources} runner/nics.cc)
  set_source_files_properties(tests/main.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_include_directories(engine_tests PRIVATE runner)
  target_link_libraries(engine_tests PRIVATE raiden)
  target_compile_options(engine_tests PRIVATE -O0)

  # The parser is compiled again here, so that the fuzzer sees its branches.
  add_executable(frame_fuzzer tests/frame_fuzzer.cc src/wire.cc src/block_list.cc
                 src/block_cache.cc src/host_buffer.cc src/host.cc src/deadline.cc)
  target_include_directories(frame_fuzzer PRIVATE src)
  target_compile_options(frame_fuzzer PRIVATE -fsanitize=fuzzer)
  target_link_options(frame_fuzzer PRIVATE -fsanitize=fuzzer)
endif()
