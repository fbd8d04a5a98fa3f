add_library(rig STATIC disk.c http.c requests.c rig.c samples.c)
target_include_directories(rig PUBLIC ..)
target_link_libraries(rig PUBLIC quantd_daemon)

set(wrapped qd_alloc qd_calloc qd_strndup qd_strdup qd_sprintf qd_arena_defer malloc calloc tsearch mkostemp pwrite
            pcre2_compile_8 pcre2_match_context_create_8 pcre2_match_data_create_8)
list(TRANSFORM wrapped PREPEND LINKER:--wrap=)
add_library(rig_faults OBJECT faults.c)
target_link_libraries(rig_faults PUBLIC rig)
target_link_options(rig_faults INTERFACE ${wrapped})
