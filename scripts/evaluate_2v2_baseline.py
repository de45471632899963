"""The same as `combatrl evaluate`."""

import sys

from combatrl.cli import main

main(["evaluate", *sys.argv[1:]])
