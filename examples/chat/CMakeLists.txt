# In this folder:
#   python build.py chat.tsa
#   tensorscript compile chat.tsa --library build/smol
#   cmake -B build && cmake --build build
#   echo 'Why is the sky blue?' | build/chat

cmake_minimum_required(VERSION 3.16)
project(chat CXX)
set(CMAKE_CXX_STANDARD 17)

find_package(smol CONFIG REQUIRED PATHS "${CMAKE_BINARY_DIR}/smol")
add_executable(chat chat.cpp)
target_link_libraries(chat PRIVATE smol::smol)
