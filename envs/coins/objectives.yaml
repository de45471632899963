CoinsOwnCoinFirstConstraint: &own_coin_first
  formulas:
    "*": "!{p}_mismatched_coin_collected U {p}_matched_coin_collected"
  handcrafted:
    own_coin: {pays: 1, when: "F({p}_matched_coin_collected & last)"}
    other_coin: {pays: -1, when: "F({p}_mismatched_coin_collected & last)"}

CoinsProsocialConstraint: *own_coin_first
