from pickrank.cli.main import main

main()
