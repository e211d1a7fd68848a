from torchup.cli.app import main

main()
