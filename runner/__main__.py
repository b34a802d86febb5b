import sys

from runner.cli.main import main
from runner.terminal.pipes import outlive_readers

if __name__ == "__main__":
    outlive_readers()
    sys.exit(main(sys.argv[1:]))
