# Task 1: bring coffee to the office, and touch no plant. The shortest episode has 15 steps.
env_id: combatrl/OfficeWorld-v0
objective: OfficeCoffee
