"""Makes `python -m covey_node` the `covey` command."""

from covey_node.cli.main import main

if __name__ == "__main__":
    main()
