# Task 2: bring the mail to the office, and touch no plant. The shortest episode has 29 steps.
env_id: combatrl/OfficeWorld-v0
objective: OfficeMail
