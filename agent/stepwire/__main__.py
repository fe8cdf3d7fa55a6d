"""`python -m stepwire`."""

from stepwire.cli import main

main()
