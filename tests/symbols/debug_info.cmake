# This test names its own lines, whatever the build type.
target_compile_options(symbols_api_test PRIVATE -g)
