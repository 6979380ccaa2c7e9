cmake_minimum_required(VERSION 3.20)
project(raiden_perf LANGUAGES CXX)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "raiden-perf's engine runs on Linux only")
endif()

option(RAIDEN_PYTHON "Build the Python module" ON)
add_subdirectory(native)

if(SKBUILD)
  install(TARGETS _native LIBRARY DESTINATION raiden_perf)
  install(DIRECTORY dags migrations DESTINATION raiden_perf OPTIONAL PATTERN __pycache__ EXCLUDE)
endif()
