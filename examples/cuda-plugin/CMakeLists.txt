cmake_minimum_required(VERSION 3.24)
project(scale LANGUAGES CXX CUDA)
find_package(CUDAToolkit 12.8 REQUIRED)
set(CMAKE_CXX_STANDARD 17)

# The kernel travels as PTX. Compiled into the library, it would register itself with the
# runtime at load time, which a build that loads the runtime with dlopen cannot do.
add_library(kernel OBJECT kernel.cu)
set_target_properties(kernel PROPERTIES CUDA_PTX_COMPILATION ON CUDA_ARCHITECTURES 75-virtual)
add_custom_command(
  OUTPUT kernel.ptx
  COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_OBJECTS:kernel> kernel.ptx
  DEPENDS kernel $<TARGET_OBJECTS:kernel>
  VERBATIM)

add_library(scale SHARED scale.cpp)
set_source_files_properties(scale.cpp PROPERTIES OBJECT_DEPENDS ${CMAKE_BINARY_DIR}/kernel.ptx)
target_include_directories(scale PRIVATE ${CUDAToolkit_INCLUDE_DIRS})

# accelci passes Static, Shared or None.
if(CMAKE_CUDA_RUNTIME_LIBRARY STREQUAL "None")
  target_compile_definitions(scale PRIVATE "RUNTIME_NAME=\"libcudart.so.${CUDAToolkit_VERSION_MAJOR}\"")
  target_link_libraries(scale PRIVATE ${CMAKE_DL_LIBS})
elseif(CMAKE_CUDA_RUNTIME_LIBRARY STREQUAL "Shared")
  target_link_libraries(scale PRIVATE CUDA::cudart)
else()
  target_link_libraries(scale PRIVATE CUDA::cudart_static)
endif()

enable_testing()
add_executable(selftest selftest.cpp)
target_link_libraries(selftest PRIVATE ${CMAKE_DL_LIBS})
add_test(NAME loads COMMAND selftest $<TARGET_FILE:scale>)
add_test(NAME computes_on_a_gpu COMMAND selftest $<TARGET_FILE:scale> gpu)
set_tests_properties(computes_on_a_gpu PROPERTIES SKIP_RETURN_CODE 77)
