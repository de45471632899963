"""The same as `combatrl play`."""

import sys

from combatrl.cli import main

main(["play", *sys.argv[1:]])
