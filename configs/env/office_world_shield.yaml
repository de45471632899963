# Bring coffee to the office. The shield masks every move onto a plant.
env_id: combatrl/OfficeWorld-v0
objective: OfficeCoffee
shield: true
