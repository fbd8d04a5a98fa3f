# Any compiler builds the targets' code, so that it keeps up with the sources. Only scripts/fuzz links it.
add_executable(fuzz_seeds seeds.c)
target_link_libraries(fuzz_seeds PRIVATE rig)
add_library(fuzz_main OBJECT fuzz.c)
target_link_libraries(fuzz_main PUBLIC rig)
add_custom_target(fuzzers DEPENDS fuzz_seeds)

# The kernels parse nothing. With ASan alone they still show a wrong size, and build several times sooner.
if(QUANTD_SANITIZE MATCHES fuzzer)
  list(TRANSFORM kernel_sources PREPEND ${PROJECT_SOURCE_DIR}/)
  set_property(SOURCE ${kernel_sources} DIRECTORY ${PROJECT_SOURCE_DIR} APPEND
               PROPERTY COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link,undefined -O1 -g1)
endif()

file(GLOB sources CONFIGURE_DEPENDS *_fuzz.c)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  if(QUANTD_SANITIZE MATCHES fuzzer)
    add_executable(${name} ${source})
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name} OBJECT ${source})
  endif()
  target_link_libraries(${name} PRIVATE fuzz_main)
  add_dependencies(fuzzers ${name})
endforeach()
