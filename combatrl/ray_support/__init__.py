"""Starting Ray, and every use of a private Ray name."""

from combatrl.ray_support.file_store import fetch_files
from combatrl.system.cluster_files import file_sources

# Every worker imports this package, when it unpickles its algorithm's config.
file_sources.append(fetch_files)
