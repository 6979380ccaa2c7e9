cmake_minimum_required(VERSION 3.20)
project(raiden_perf LANGUAGES CXX)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "raiden-perf's engine runs on Linux only")
endif()

option(RAIDEN_PYTHON "Build the Python module; the runner needs no Python" ON)
set(RAIDEN_SANITIZERS "" CACHE STRING "Build the C++ tests too, all with these sanitizers")
add_subdirectory(native)

if(SKBUILD)
  install(TARGETS _native LIBRARY DESTINATION raiden_perf COMPONENT engine)
  install(TARGETS h2h_benchmark_runner RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
  install(DIRECTORY dags migrations DESTINATION raiden_perf PATTERN __pycache__ EXCLUDE)
  # For hosts that must compile the engine themselves.
  install(FILES CMakeLists.txt DESTINATION raiden_perf/engine_source)
  install(DIRECTORY native DESTINATION raiden_perf/engine_source PATTERN tests EXCLUDE)
endif()
