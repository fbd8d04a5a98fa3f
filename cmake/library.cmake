# libquantd. The daemon and the tests link the static quantd_objects; users get the shared library.
file(GLOB library_sources CONFIGURE_DEPENDS src/base/*.c src/kernels/*.c src/quant/*.c)

# Only these files may use more than the baseline instructions; dispatch.c picks among them at run time.
set(kernel_sources src/kernels/isa/scalar.c)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$" AND CMAKE_SIZEOF_VOID_P EQUAL 8)
  list(APPEND kernel_sources src/kernels/isa/avx2.c src/kernels/isa/avx512.c)
  set_property(SOURCE src/kernels/isa/avx2.c PROPERTY COMPILE_OPTIONS -mavx2 -mf16c -mfma -mbmi2)
  set_property(SOURCE src/kernels/isa/avx512.c PROPERTY COMPILE_OPTIONS -mavx512f -mavx512bw -mavx512dq
                                                        -mavx512vl -mbmi2 -mprefer-vector-width=512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  list(APPEND kernel_sources src/kernels/isa/neon.c)
endif()
# The plain loops vectorise only if errno and the exception flags do not count. No result changes.
set_property(SOURCE ${kernel_sources} APPEND PROPERTY COMPILE_OPTIONS -fno-math-errno -fno-trapping-math)
# Loads that both sides of a branch have would be hoisted above it, and then spilled.
set_property(SOURCE ${kernel_sources} APPEND PROPERTY COMPILE_OPTIONS $<$<C_COMPILER_ID:GNU>:-fno-code-hoisting>)
if(NOT QUANTD_SANITIZE)
  set_property(SOURCE ${kernel_sources} APPEND PROPERTY COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O3>)
endif()

find_package(Threads REQUIRED)
add_library(quantd_compiled OBJECT ${library_sources} ${kernel_sources})
target_include_directories(quantd_compiled PRIVATE include src)

add_library(quantd_objects STATIC $<TARGET_OBJECTS:quantd_compiled>)
target_include_directories(quantd_objects PUBLIC include src)
target_link_libraries(quantd_objects PUBLIC m Threads::Threads)

add_library(quantd_shared SHARED $<TARGET_OBJECTS:quantd_compiled>)
add_library(quantd::quantd ALIAS quantd_shared)
# Until 1.0, a minor version may change the layout of the public structs.
set_target_properties(quantd_shared PROPERTIES OUTPUT_NAME quantd EXPORT_NAME quantd VERSION ${PROJECT_VERSION}
                                               SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
file(GLOB public_headers CONFIGURE_DEPENDS include/quantd/*.h)
target_sources(quantd_shared PUBLIC FILE_SET HEADERS BASE_DIRS include FILES ${public_headers})
target_link_libraries(quantd_shared PRIVATE m Threads::Threads)

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/quantd)
write_basic_package_version_file(quantd-config-version.cmake COMPATIBILITY SameMinorVersion)
# Relative, so that it is right under whichever prefix `cmake --install` is given.
file(RELATIVE_PATH headers_from_library ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/quantd.pc.in quantd.pc @ONLY)

install(TARGETS quantd_shared EXPORT quantd COMPONENT library FILE_SET HEADERS COMPONENT library)
install(EXPORT quantd NAMESPACE quantd:: FILE quantd-config.cmake DESTINATION ${package_folder} COMPONENT library)
install(FILES ${PROJECT_BINARY_DIR}/quantd-config-version.cmake DESTINATION ${package_folder} COMPONENT library)
install(FILES ${PROJECT_BINARY_DIR}/quantd.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT library)
