cmake_minimum_required(VERSION 3.16)
project(gpuhost_examples C CXX)

find_package(gpuhost 1.2 REQUIRED)

add_executable(add add.c)
target_link_libraries(add PRIVATE gpuhost::gpuhost)

add_executable(filter filter.cpp)
target_compile_features(filter PRIVATE cxx_std_17)
target_link_libraries(filter PRIVATE gpuhost::gpuhost)

find_package(Qt6 QUIET COMPONENTS Widgets)
if(Qt6_FOUND)
  add_library(viewer_parts STATIC viewer/gpu_page.cpp viewer/render.cpp viewer/window.cpp)
  target_link_libraries(viewer_parts PUBLIC gpuhost::gpuhost Qt6::Widgets)
  add_executable(viewer viewer/main.cpp)
  target_link_libraries(viewer PRIVATE viewer_parts)
endif()
