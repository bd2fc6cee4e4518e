from tekhen.cli.main import main

main()
