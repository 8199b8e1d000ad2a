# With the library installed in PREFIX: cmake -S examples/c -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(flow LANGUAGES C)
find_package(anywarp 0.1 REQUIRED)

add_executable(flow flow.c)
target_link_libraries(flow PRIVATE anywarp::anywarp)

add_executable(flow_static flow.c)
target_link_libraries(flow_static PRIVATE anywarp::static)
