from thetahat.cli import main

main()
