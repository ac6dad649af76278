from batchner.cli.main import main

main()
