add_test_program(record/replay.c)
