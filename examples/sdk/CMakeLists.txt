cmake_minimum_required(VERSION 3.16)
project(clusterjit_example C CXX)

# The hint is the unpacked SDK. Elsewhere, name it in CMAKE_PREFIX_PATH.
find_package(clusterjit 0.1 REQUIRED HINTS "${CMAKE_CURRENT_SOURCE_DIR}/..")

add_executable(host host.cc)
target_compile_features(host PRIVATE cxx_std_17)
target_link_libraries(host PRIVATE clusterjit::clusterjit)

# Takes only the header.
add_executable(dlopen_host dlopen_host.c)
target_include_directories(dlopen_host PRIVATE
  $<TARGET_PROPERTY:clusterjit::clusterjit,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(dlopen_host PRIVATE ${CMAKE_DL_LIBS})
