WinAndProtect:
  formulas:
    "*": F {p}_won & G !{p}_ally_died

HoldZoneAndWin:
  formulas:
    "*": F ({p}_holds_zone & F {p}_won)
