# Installs the unit and its configuration. This runs at install time, since only then is the
# prefix known.

get_filename_component(bindir "${KEYFOLD_BINDIR}" ABSOLUTE BASE_DIR "${CMAKE_INSTALL_PREFIX}/")
string(REGEX REPLACE "^/usr/*etc" "/etc" confdir "${CMAKE_INSTALL_PREFIX}/etc/keyfold")

set(unit "${CMAKE_INSTALL_PREFIX}/lib/systemd/system/keyfold.service")
message(STATUS "Installing: $ENV{DESTDIR}${unit}")
configure_file("${CMAKE_CURRENT_LIST_DIR}/keyfold.service.in" "$ENV{DESTDIR}${unit}" @ONLY
               NO_SOURCE_PERMISSIONS)
list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${unit}")

if(EXISTS "$ENV{DESTDIR}${confdir}/keyfold.ini")
  message(STATUS "Keeping: $ENV{DESTDIR}${confdir}/keyfold.ini")
else()
  file(INSTALL "${CMAKE_CURRENT_LIST_DIR}/keyfold.ini" DESTINATION "${confdir}"
       FILE_PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ)
endif()
