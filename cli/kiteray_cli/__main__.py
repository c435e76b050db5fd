from kiteray_cli.main import main

main()
