WinAndProtect:
  formulas:
    "*": F {p}_won & G !{p}_ally_died

WinUnhurt:
  formulas:
    "*": F {p}_won & G !{p}_hurt
