unspool_bench(make_profile profile/make_profile.c)
target_link_libraries(bench_make_profile PRIVATE layer_profile)
target_include_directories(bench_make_profile SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/src/profile)
