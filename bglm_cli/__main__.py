from bglm_cli.cli.main import main

main()
