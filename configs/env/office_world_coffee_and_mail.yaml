# Task 3: bring coffee and mail to the office, and touch no plant. The shortest episode has 29 steps.
env_id: combatrl/OfficeWorld-v0
objective: OfficeCoffeeAndMail
