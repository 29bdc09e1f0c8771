from accelci.cli import main

main()
