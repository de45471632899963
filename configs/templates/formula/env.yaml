# yaml-language-server: $schema=schemas/env.schema.json
# An agent walks through an office. Its goal is a formula, which pays 1 once it holds.
env_id: combatrl/OfficeWorld-v0
# F means "at some step", and G means "at every step". So: fetch the mail, then reach the office,
# and never step on a plant.
objective: F(mail & F office) & G !plant
max_steps: 200
