# Task 4: visit a, b, c and d in order, and touch no plant. The shortest episode has 30 steps.
env_id: combatrl/OfficeWorld-v0
objective: OfficePatrol
