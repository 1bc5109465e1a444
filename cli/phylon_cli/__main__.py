from phylon_cli.main import main

main()
