GiftConsumeConstraint:
  formulas:
    "*": F {p}_tokens_consumed

GiftBeforeConsumeConstraint:
  formulas:
    "*": >-
      (!{p}_tokens_consumed U ({p}_refined_gift_received & !{p}_tokens_consumed))
      & F {p}_tokens_consumed
