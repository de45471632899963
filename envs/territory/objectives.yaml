TerritoryClaimConstraint:
  formulas:
    "*": F {p}_resource_claimed

TerritoryPeacefulClaimConstraint:
  formulas:
    "*": G all_zappers_ready & F {p}_resource_claimed
  adds_to_native: true
  handcrafted:
    zapper_cooling: {pays: -1, when: F(!all_zappers_ready & last)}

TerritoryRoleClaimConstraint:
  formulas:
    "*": "!{o}_resource_claimed U ({p}_resource_claimed & !{o}_resource_claimed)"
  handcrafted:
    claimed_first:
      pays: 1
      when: "!resource_claimed U ({p}_resource_claimed & !{o}_resource_claimed & last)"
    claimed_late:
      pays: -1
      when: "!resource_claimed U ({o}_resource_claimed & !{p}_resource_claimed & last)"
