# One Check program for each file. Those in library/ need only libquantd.
find_package(PkgConfig REQUIRED)
pkg_check_modules(CHECK REQUIRED IMPORTED_TARGET check)

function(add_unit_tests folder library)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*_test.c)
  foreach(source ${sources})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source} unit/main.c)
    target_include_directories(${name} PRIVATE .)
    target_link_libraries(${name} PRIVATE ${library} PkgConfig::CHECK)
    add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  endforeach()
endfunction()

add_unit_tests(library quantd_objects)
if(QUANTD_DAEMON)
  add_unit_tests(unit quantd_daemon)
endif()
