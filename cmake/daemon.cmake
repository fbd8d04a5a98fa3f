# The quantd program. All but main() is one archive, which the unit tests link too.
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(PACKAGES REQUIRED IMPORTED_TARGET libuv libmicrohttpd>=0.9.73 jansson libprotobuf-c sqlite3
                  libpq>=14 libpcre2-8 inih libcurl>=7.84 nettle libxxhash zlib gnutls libsystemd)
find_library(UNISTRING unistring REQUIRED)
find_program(PROTOC protoc REQUIRED)

set(generated ${PROJECT_BINARY_DIR}/generated)
file(GLOB_RECURSE protos CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/proto proto/*.proto)
list(TRANSFORM protos REPLACE "(.+)\\.proto" "${generated}/\\1.pb-c.c" OUTPUT_VARIABLE proto_sources)
list(TRANSFORM protos REPLACE "(.+)\\.proto" "${generated}/\\1.pb-c.h" OUTPUT_VARIABLE proto_headers)
list(TRANSFORM protos PREPEND ${PROJECT_SOURCE_DIR}/proto/)
file(MAKE_DIRECTORY ${generated})
add_custom_command(OUTPUT ${proto_sources} ${proto_headers}
                   COMMAND ${PROTOC} -I${PROJECT_SOURCE_DIR}/proto --c_out=${generated} ${protos}
                   DEPENDS ${protos} VERBATIM)
add_library(quantd_proto STATIC ${proto_sources} ${proto_headers})
target_include_directories(quantd_proto SYSTEM PUBLIC ${generated})
target_link_libraries(quantd_proto PUBLIC PkgConfig::PACKAGES)

set(daemon_folders runtime formats store models calibration export checkpoint service server cli)
list(TRANSFORM daemon_folders REPLACE ".+" "src/\\0/*.c")
file(GLOB daemon_sources CONFIGURE_DEPENDS ${daemon_folders})
list(FILTER daemon_sources EXCLUDE REGEX "/cli/main\\.c$")
add_library(quantd_daemon STATIC ${daemon_sources})
target_compile_definitions(quantd_daemon PUBLIC QUANTD_VERSION="${PROJECT_VERSION}")
target_link_libraries(quantd_daemon PUBLIC quantd_objects quantd_proto ${UNISTRING} Threads::Threads)

add_executable(quantd src/cli/main.c)
target_link_libraries(quantd PRIVATE quantd_daemon)
install(TARGETS quantd)
