add_test_program(profile/example.c)
