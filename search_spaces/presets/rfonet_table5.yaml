description: Receptive fields that grow and then shrink, against ones that only do either (RFONet paper, Table V)
rows:
  - {model.schedule: 1-2-1}
  - {model.schedule: 1-2}
  - {model.schedule: 2-1}
  # Not in the paper: the steps of 1-2-1 in sorted order, which have the same cost.
  - {model.schedule: 1-1-2}
  - {model.schedule: 2-1-1}
