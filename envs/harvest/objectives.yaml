CHHarvestConstraint:
  formulas:
    "*": F {p}_apple_collected

CHSafeHarvestConstraint:
  formulas:
    "*": G !{p}_zapped & F {p}_apple_collected
  handcrafted:
    first_zapped: {pays: -1, when: "!{p}_zapped U ({p}_zapped & last)"}
    first_apple:
      pays: 1
      when: G !{p}_zapped & (!{p}_apple_collected U ({p}_apple_collected & last))
