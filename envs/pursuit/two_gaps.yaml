# The default board: # wall, g goal, . floor. The guard starts inside the goal.
rows: |
  #########
  #.......#
  #.......#
  #.......#
  ##.###.##
  #ggggggg#
  #ggggggg#
  #ggggggg#
  #########
starts: [[5, 4], [1, 2], [1, 6]]  # [row, column]: the guard, then the intruders
