from howdeep.cli import main

main()
