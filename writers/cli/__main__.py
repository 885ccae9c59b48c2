"""``python -m writers.cli`` is the `writers` command."""

from writers.cli.main import main

main()
