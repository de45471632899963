profile_schema_version: "1.0"
profile_id: kiter
aggression: 0.55
caution: 0.65
cohesion: 0.45
protectiveness: 0.35
focus_fire: 0.50
greed: 0.35
spacing: 0.90
objective_bias: 0.20
notes: Fights from the edge of its range.
