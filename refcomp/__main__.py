"""`python -m refcomp` is the `refcomp` command."""

from refcomp.cli.main import main

main()
