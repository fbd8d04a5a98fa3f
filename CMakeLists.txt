cmake_minimum_required(VERSION 4.4)
project(quantd VERSION 0.1.0 DESCRIPTION "Tensor quantization, as a library and a service" LANGUAGES C)

set(oldest_GNU 16)
set(oldest_Clang 22)
if(CMAKE_C_COMPILER_VERSION VERSION_LESS "${oldest_${CMAKE_C_COMPILER_ID}}")
  message(FATAL_ERROR "quantd needs GCC ${oldest_GNU} or Clang ${oldest_Clang}, but ${CMAKE_C_COMPILER} is version "
                      "${CMAKE_C_COMPILER_VERSION}. Name a newer one in CC, and delete ${PROJECT_BINARY_DIR}.")
endif()

option(QUANTD_DAEMON "Build the quantd program; without it, libquantd needs only a C compiler" ON)
option(QUANTD_TESTS "Build the unit tests" OFF)
set(QUANTD_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 23)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
include(GNUInstallDirs)

add_compile_definitions(_GNU_SOURCE)
# A fused multiply-add would change codes at ties.
add_compile_options(-ffp-contract=off -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
                    -Wformat-security)
if(QUANTD_SANITIZE)
  # At -O3, one instrumented kernel takes minutes to compile.
  add_compile_options(-fsanitize=${QUANTD_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -O1 -g1)
  add_link_options(-fsanitize=${QUANTD_SANITIZE})
endif()

include(cmake/library.cmake)
if(QUANTD_DAEMON)
  include(cmake/daemon.cmake)
  include(cmake/package.cmake)
endif()
if(QUANTD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
