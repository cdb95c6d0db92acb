add_test_program(runtimes/go_stepper.c)
