# A wheel holds other people's libraries, and so must hold their notices. They
# are copied from the machine that builds it.
set(notices kernelgen/notices)

# kg_notice(NAME PACKAGES ... [LICENCE ...]) installs the notice of the first of
# those packages that has one. Debian keeps the text of a common LICENCE apart.
function(kg_notice name)
  cmake_parse_arguments(ARG "" "LICENCE" "PACKAGES" ${ARGN})
  set(notice KERNELGEN_NOTICE_${name})
  find_file(${notice} NO_DEFAULT_PATH
    NAMES copyright COPYING COPYING.LESSER LICENSE LICENSE.MIT LICENSE.TXT
          LICENSE.txt
    PATHS /usr/share/doc /usr/share/licenses PATH_SUFFIXES ${ARG_PACKAGES})
  if(NOT ${notice})
    message(WARNING "Before you pass a wheel on, set ${notice} to the file "
                    "with the notice of ${name}")
    return()
  endif()
  foreach(file ${${notice}} /usr/share/common-licenses/${ARG_LICENCE})
    if(EXISTS ${file} AND NOT IS_DIRECTORY ${file})
      file(REAL_PATH ${file} file)
      install(FILES ${file} DESTINATION ${notices}/${name} COMPONENT python
              EXCLUDE_FROM_ALL)
    endif()
  endforeach()
endfunction()

# These are compiled in.
kg_notice(CLI11 PACKAGES libcli11-dev cli11 cli11-devel)
kg_notice(nlohmann-json PACKAGES nlohmann-json3-dev nlohmann-json json-devel)
file(GLOB KERNELGEN_NOTICE_nanobind
     ${nanobind_ROOT}/../../nanobind-*.dist-info/licenses/LICENSE)
kg_notice(nanobind)
# nanobind's hash table has its notice only as its header's first comment.
file(READ ${nanobind_ROOT}/../ext/robin_map/include/tsl/robin_map.h header)
string(FIND "${header}" "#ifndef" length)
string(SUBSTRING "${header}" 0 ${length} comment)
set(KERNELGEN_NOTICE_robin-map ${CMAKE_CURRENT_BINARY_DIR}/robin-map/LICENSE)
file(WRITE ${KERNELGEN_NOTICE_robin-map} "${comment}")
kg_notice(robin-map)

# auditwheel adds these.
kg_notice(libcsv PACKAGES libcsv3 libcsv LICENCE LGPL-2.1)
kg_notice(OpenSSL PACKAGES libssl-dev openssl openssl-libs LICENCE Apache-2.0)
kg_notice(SQLite PACKAGES libsqlite3-0 sqlite)

if(KERNELGEN_BUILD_COMPILER)
  # MLIR and lld are parts of it.
  kg_notice(LLVM PACKAGES llvm-${LLVM_VERSION_MAJOR}-dev llvm llvm-libs
            LICENCE Apache-2.0)
  kg_notice(zstd PACKAGES libzstd1 libzstd zstd)
endif()
