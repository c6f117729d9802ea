"""`python -m dpcli` is `dp`."""

from dpcli.cli import main

main()
