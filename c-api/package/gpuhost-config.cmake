# Defines the target gpuhost::gpuhost. The package works from wherever it is unpacked.
if(NOT TARGET gpuhost::gpuhost)
  get_filename_component(_gpuhost_here "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
  get_filename_component(_gpuhost_lib "${_gpuhost_here}/../.." ABSOLUTE)
  get_filename_component(_gpuhost_prefix "${_gpuhost_here}/../@UP@" ABSOLUTE)
  add_library(gpuhost::gpuhost SHARED IMPORTED)
  set_target_properties(gpuhost::gpuhost PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${_gpuhost_prefix}/include")
  if(WIN32)
    set_target_properties(gpuhost::gpuhost PROPERTIES
      IMPORTED_LOCATION "${_gpuhost_prefix}/bin/gpuhost.dll" IMPORTED_IMPLIB "${_gpuhost_lib}/gpuhost.lib")
  else()
    set_target_properties(gpuhost::gpuhost PROPERTIES
      IMPORTED_LOCATION "${_gpuhost_lib}/libgpuhost.so.@VERSION@" IMPORTED_SONAME "libgpuhost.so.1")
  endif()
  unset(_gpuhost_here)
  unset(_gpuhost_lib)
  unset(_gpuhost_prefix)
endif()
