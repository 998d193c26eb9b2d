# In this folder:
#   tensorscript compile lowpass.py:Lowpass --input 'float32[n]' --method reset --library build/lowpass
#   tensorscript compile 'gpt2.py:pretrained()' --input 'int64[n]' --input 8 --library build/gpt2
#   cmake -B build && cmake --build build
#   echo 1 1 1 1 1 nan 1 1 0 0 | build/stream
#   build/generate 8 464 3139 286 4881 318

cmake_minimum_required(VERSION 3.16)
project(examples C CXX)
set(CMAKE_CXX_STANDARD 17)

find_package(lowpass CONFIG REQUIRED PATHS "${CMAKE_BINARY_DIR}/lowpass")
add_executable(stream stream.c)
target_link_libraries(stream PRIVATE lowpass::lowpass)

find_package(gpt2 CONFIG REQUIRED PATHS "${CMAKE_BINARY_DIR}/gpt2")
add_executable(generate generate.cpp)
target_link_libraries(generate PRIVATE gpt2::gpt2)
