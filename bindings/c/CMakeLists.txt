# Builds the C library with cargo, and installs it with its header and its files for pkg-config and CMake:
#   cmake -S bindings/c -B build && cmake --build build && cmake --install build --prefix PREFIX
cmake_minimum_required(VERSION 3.16)

get_filename_component(root "${CMAKE_CURRENT_SOURCE_DIR}/../.." ABSOLUTE)
file(STRINGS "${root}/Cargo.toml" version REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9.]+" version "${version}")
project(anywarp VERSION ${version} LANGUAGES C)

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
find_program(ANYWARP_CARGO cargo)
if(NOT ANYWARP_CARGO)
    message(FATAL_ERROR "cargo was not found; install Rust, or set ANYWARP_CARGO")
endif()
set(ANYWARP_PROFILE release CACHE STRING "Cargo's profile")
set(ANYWARP_TARGET_DIR "${root}/target" CACHE PATH "Where cargo builds")

string(REGEX REPLACE "^dev$" debug folder "${ANYWARP_PROFILE}")
set(built "${ANYWARP_TARGET_DIR}/${folder}")
set(shared "${CMAKE_SHARED_LIBRARY_PREFIX}anywarp_c${CMAKE_SHARED_LIBRARY_SUFFIX}")
set(static "${CMAKE_STATIC_LIBRARY_PREFIX}anywarp_c${CMAKE_STATIC_LIBRARY_SUFFIX}")
set(shared_folder "${CMAKE_INSTALL_LIBDIR}")
set(import "")
if(WIN32)
    set(shared anywarp_c.dll)
    set(shared_folder "${CMAKE_INSTALL_BINDIR}")
    set(import "${CMAKE_IMPORT_LIBRARY_PREFIX}anywarp_c.dll${CMAKE_STATIC_LIBRARY_SUFFIX}")
    install(FILES "${built}/${import}" DESTINATION "${CMAKE_INSTALL_LIBDIR}")
endif()

# rustc says which system libraries the static one needs.
set(needs "${built}/anywarp_c.needs")
add_custom_target(anywarp_c ALL
    COMMAND "${ANYWARP_CARGO}" rustc --locked --package anywarp-c --profile "${ANYWARP_PROFILE}"
            --target-dir "${ANYWARP_TARGET_DIR}" -- "--print=native-static-libs=${needs}"
    WORKING_DIRECTORY "${root}" USES_TERMINAL VERBATIM)

install(FILES include/anywarp.h DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(PROGRAMS "${built}/${shared}" DESTINATION "${shared_folder}")
install(FILES "${built}/${static}" DESTINATION "${CMAKE_INSTALL_LIBDIR}")

# The installed files find the prefix from their own place, so that it can be moved.
file(RELATIVE_PATH up "/prefix/${CMAKE_INSTALL_LIBDIR}" /prefix)
set(generated "${CMAKE_CURRENT_BINARY_DIR}/generated")
string(CONCAT later "@" needs "@")
foreach(name anywarp.pc anywarp-config.cmake)
    configure_file("${name}.in" "${generated}/${name}.in" @ONLY)
    install(CODE "file(STRINGS \"${needs}\" needs)
                  configure_file(\"${generated}/${name}.in\" \"${generated}/${name}\" @ONLY)")
endforeach()
# A program that is written for one version works with every later one.
write_basic_package_version_file("${generated}/anywarp-config-version.cmake" COMPATIBILITY AnyNewerVersion)
install(FILES "${generated}/anywarp.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
install(FILES "${generated}/anywarp-config.cmake" "${generated}/anywarp-config-version.cmake"
        DESTINATION "${CMAKE_INSTALL_LIBDIR}/cmake/anywarp")
