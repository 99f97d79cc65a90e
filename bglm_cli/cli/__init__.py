"""The command line: a thin click layer over `workflow`. It imports late, so that `--help` is instant."""
