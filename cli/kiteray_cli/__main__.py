"""`python -m kiteray_cli`."""

from kiteray_cli.main import main

main()
