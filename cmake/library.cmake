# libquantd. The daemon and the tests link its objects; users get the shared library.
file(GLOB library_sources CONFIGURE_DEPENDS src/base/*.c src/kernels/*.c src/quant/*.c)
add_library(quantd_objects STATIC ${library_sources})
target_include_directories(quantd_objects PUBLIC include src)
target_link_libraries(quantd_objects PUBLIC m)
