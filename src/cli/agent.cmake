# The agent's systemd unit, and the user that it runs as. Installing them starts nothing.
configure_file(${PROJECT_SOURCE_DIR}/packaging/systemd/unspool-agent.service.in
               ${PROJECT_BINARY_DIR}/unspool-agent.service @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/unspool-agent.service DESTINATION lib/systemd/system)
install(FILES ${PROJECT_SOURCE_DIR}/packaging/systemd/unspool.sysusers
        DESTINATION lib/sysusers.d RENAME unspool.conf)
