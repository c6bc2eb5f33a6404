from profetl.cli import main

main()
