"""The names of a report's files and directories. This module imports no heavy library."""

import re

from combatrl.evaluation.tables import TableName

REPORT_PAGE_FILE, MARKDOWN_FILE = "report.html", "report.md"
FIGURES_DIRECTORY, REPLAYS_DIRECTORY, AUTOMATA_DIRECTORY = "figures", "replays", "automata"
TABLES_DIRECTORY, SETTINGS_DIRECTORY, MARL_EVAL_FILE = "tables", "settings", "marl_eval.json"
EPISODES_JSONL_FILE = f"{TableName.EPISODES}.jsonl"
CSV_FILES: dict[str, str] = {table: f"{table}.csv" for table in TableName}
#: Everything that a report can contain, apart from its JSON result.
REPORT_ENTRIES = (
    *(REPORT_PAGE_FILE, MARKDOWN_FILE, FIGURES_DIRECTORY, REPLAYS_DIRECTORY, AUTOMATA_DIRECTORY),
    *(TABLES_DIRECTORY, SETTINGS_DIRECTORY, MARL_EVAL_FILE),
    *(EPISODES_JSONL_FILE, *CSV_FILES.values()),
)
#: The raw data that a page links to, if the report has it.
DATA_FILE_DESCRIPTIONS = {
    CSV_FILES[TableName.EPISODES]: "A row for each episode.",
    EPISODES_JSONL_FILE: "The same rows, as JSON Lines.",
    CSV_FILES[TableName.RESULTS_BY_SIDE]: "A row for each policy, opponent and side.",
    CSV_FILES[TableName.CROSS_PLAY]: "A row for each episode of cross-play.",
    CSV_FILES[TableName.POSITIONS]: "The frames that each method spent in each cell of the map.",
    CSV_FILES[TableName.LEARNING_CURVES]: "Each run's training metrics.",
    CSV_FILES[TableName.BEST_RESPONSES]: "Each episode's verdict without and with a deviation.",
    CSV_FILES[TableName.SWEEP_SCORES]: "The score of each training seed.",
    MARL_EVAL_FILE: "The learning curves and scores in marl-eval's layout.",
}


def to_file_stem(text: str) -> str:
    """Return a name that is safe in a path, a URL, a shell and LaTeX."""
    return re.sub("[^a-z0-9]+", "_", text.lower())[:60].strip("_")
