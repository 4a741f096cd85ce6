from skilltrial.cli import main

main()
