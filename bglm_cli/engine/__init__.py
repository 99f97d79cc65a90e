"""Installing CmdStan, building programs and running chains."""
