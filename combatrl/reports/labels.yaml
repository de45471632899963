# When each label of a shipped game is true, for the reports' definitions. {p} is an agent.
timeout: the episode reached its time limit in this step
terminal: this is the last step
stochastic_termination: the episode ended by chance in this step
# Combat
"{p}_alive": "{p} is alive"
"{p}_low_health": "{p} is alive with 30% of its health or less"
"{p}_hit": "{p} struck an enemy"
"{p}_hurt": "{p} lost health"
"{p}_killed": an enemy died, and {p} struck it last
"{p}_died": "{p} died"
"{p}_ally_died": a teammate of {p} died
"{p}_enemy_died": an enemy of {p} died
"{p}_in_range": an enemy is within the range of {p}
"{p}_threatened": "{p} is within an enemy's range"
"{p}_near_ally": a teammate is within 10 of {p}
"{p}_at_edge": a wall is within 5 of {p}
"{p}_won": the team of {p} won
"{p}_lost": the team of {p} lost
draw: the episode ended in a draw
# Battle
"{p}_present": "{p} is in this episode"
"{p}_healed": "{p} healed a teammate"
"{p}_was_healed": "{p} was healed"
"{p}_sees_enemy": "{p} sees an enemy"
"{p}_in_zone": "{p} is in a control zone"
"{p}_holds_zone": the team of {p} holds a control zone
# Office World
a: the agent is on the cell A
b: the agent is on the cell B
c: the agent is on the cell C
d: the agent is on the cell D
mail: the agent is at the mail
coffee: the agent is at a coffee machine
office: the agent is in the office
plant: the agent is on a plant
# Stag Hunt
"{p}_hare": "{p} chose the hare"
"{p}_stag": "{p} chose the stag"
both_hare: both players chose the hare
both_stag: both players chose the stag
mirrored: both players chose the same action
unmirrored: the players chose different actions
# Pursuit
goal_reached: an intruder is on a goal cell
intruder_in_gap: an intruder is in a gap
collision: two agents share a cell
guard_intruder_collision: the guard shares a cell with an intruder
intruder_intruder_collision: the intruders share a cell, and the guard is elsewhere
# Coins
"{p}_coin_collected": "{p} took a coin"
"{p}_matched_coin_collected": "{p} took a coin of its own colour"
"{p}_mismatched_coin_collected": "{p} took a coin of its partner's colour"
"{p}_harmed_by_partner": the partner of {p} took a coin of its colour
# Harvest
"{p}_apple_collected": "{p} ate an apple"
"{p}_punishment_received": "{p} was fined"
"{p}_zapped": "{p} was hit by a beam"
any_harvest_reward: a player ate an apple or was fined
# Territory
"{p}_resource_claimed": "{p} became the owner of a resource"
collective_resource_claimed: a resource paid its owner
all_zappers_ready: every player can shoot
any_zapper_cooling_down: some player cannot shoot yet
# Chemistry
"{p}_molecule_picked_up": "{p} picked up a molecule"
"{p}_food_metabolized": "{p} was paid for metabolising food"
"{p}_xy_metabolized": "{p} was paid for metabolising XY"
"{p}_distractor_held": "{p} was paid for holding a distractor"
# Gift Refinements
"{p}_token_collected": "{p} picked up a token"
"{p}_tokens_consumed": "{p} consumed at least one token"
"{p}_gift_given": "{p} gave a token"
"{p}_gift_received": a gift added to the tokens of {p}
"{p}_refined_gift_received": a refined gift added to the tokens of {p}
