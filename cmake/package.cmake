# What `cmake --install` adds beside the program, and the .deb that `cpack` makes of it all.
install(FILES docs/quantd.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(DIRECTORY proto DESTINATION ${CMAKE_INSTALL_DATADIR}/quantd)
configure_file(cmake/install-service.cmake.in install-service.cmake @ONLY)
install(SCRIPT ${PROJECT_BINARY_DIR}/install-service.cmake)

set(CPACK_GENERATOR DEB)
set(CPACK_INSTALL_PREFIX /usr)
set(CPACK_SET_DESTDIR ON) # so that the install script sees /usr as the prefix, and /etc is packed too
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE
                                                WORLD_READ WORLD_EXECUTE)
set(CPACK_PACKAGE_CONTACT "The quantd project")
set(CPACK_PACKAGE_DESCRIPTION "The quantd daemon and command, its systemd units, and libquantd with its headers.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA cmake/debian/*)
include(CPack)
