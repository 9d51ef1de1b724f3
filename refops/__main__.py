from refops.cli import main

main()
