description: The order of receptive field sizes in RFONet's blocks, at the paper's model size
search:
  model.schedule:
    families: [v, w, f, ascending, descending, v-sorted-up, v-sorted-down, inverted-v, constant, free]
    depths: [1, 2, 3, 4]
    repeats: [1, 2]
    free_levels: [0, 1, 2, 3, 4]
    free_length: 4
# The first trial has the paper's 1-2-1. These follow: the paper's ablations, its steps reordered, and a W-cycle.
start:
  - model.schedule: 1-2
  - model.schedule: 2-1
  - model.schedule: 1-2-3-2-1
  - model.schedule: 1-1-2
  - model.schedule: 1-2-3-2-3-2-1
