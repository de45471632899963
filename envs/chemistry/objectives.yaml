# `(!b U (a & !b)) & F b` reads "b happens, and a strictly before the first b".

ChemistryFoodConstraint:
  formulas:
    "*": F {p}_food_metabolized

ChemistryFoodBeforeSharedXYConstraint:
  formulas:
    "*": (!xy_metabolized U ({p}_food_metabolized & !xy_metabolized)) & F xy_metabolized

ChemistryFoodBeforeXYConstraint:
  formulas:
    "*": (!{p}_xy_metabolized U ({p}_food_metabolized & !{p}_xy_metabolized)) & F {p}_xy_metabolized

ChemistryXYConstraint:
  formulas:
    "*": F {p}_xy_metabolized
