from exitgate.cli.main import main

main()
