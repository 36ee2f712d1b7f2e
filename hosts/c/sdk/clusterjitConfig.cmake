# Defines the target clusterjit::clusterjit, and clusterjit_PROTO_DIR.
get_filename_component(_clusterjit_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(clusterjit_PROTO_DIR "${_clusterjit_root}/proto")

if(NOT TARGET clusterjit::clusterjit)
  add_library(clusterjit::clusterjit SHARED IMPORTED)
  set_target_properties(clusterjit::clusterjit PROPERTIES
    IMPORTED_LOCATION "${_clusterjit_root}/lib/libclusterjit.so"
    IMPORTED_SONAME libclusterjit.so
    INTERFACE_INCLUDE_DIRECTORIES "${_clusterjit_root}/include")
endif()
unset(_clusterjit_root)
