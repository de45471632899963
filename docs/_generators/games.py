"""Renders each game's picture and default sizes as Markdown."""

import re

from combatrl.envs.registry import ENV_CONFIGS, load_env_config

#: Plugins add their own ids to `ENV_CONFIGS`.
_ID_PATTERN = re.compile(r"combatrl/(\w+)-v\d+")


def format_games() -> str:
    return "\n\n".join(map(_format_game, filter(None, map(_ID_PATTERN.fullmatch, ENV_CONFIGS))))


def _format_game(match: re.Match[str]) -> str:
    env_id, title = match[0], re.sub(r"\B(?=[A-Z])", " ", match[1])
    config = load_env_config(env_id)
    page = config.game_name.replace("_", "-")
    anchor = env_id.lower().replace("/", "")
    return f"""## {title}

![{title}](../../images/{config.game_name}.png)

`{env_id}` has {len(config.all_agent_ids)} {"agents" if config.all_agent_ids[1:] else "agent"}, \
{len(config.feature_names):,} observation features and {len(config.action_names)} actions by \
default. See its [rules]({page}.md) and its [keys](../configuration.md#{anchor})."""
