add_test_program(store/feed.c)
