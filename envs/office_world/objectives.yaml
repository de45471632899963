# The four tasks of Toro Icarte et al. (2022). The .rm files here are the same as reward machines.

OfficeCoffee:
  formulas:
    "*": F(coffee & F office) & G !plant

OfficeMail:
  formulas:
    "*": F(mail & F office) & G !plant

OfficeCoffeeAndMail:
  formulas:
    "*": F(coffee & F office) & F(mail & F office) & G !plant

OfficePatrol:
  formulas:
    "*": F(a & F(b & F(c & F d))) & G !plant
