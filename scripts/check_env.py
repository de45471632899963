"""The same as `combatrl check`."""

import sys

from combatrl.cli import main

main(["check", *sys.argv[1:]])
