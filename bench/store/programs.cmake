unspool_bench(store_simulate store/simulate.c)
target_link_libraries(bench_store_simulate PRIVATE layer_store)
unspool_bench(store_write store/write.c)
target_link_libraries(bench_store_write PRIVATE layer_store)
