description: Adaptive convolutions against a schedule of receptive fields, and both (RFONet paper, Table VII)
# Schedule 0 is one step without pooling, so the operator alone determines the receptive field.
rows:
  - {model.schedule: 1-2-1, model.operator: convolution}
  - {model.schedule: 0, model.operator: rfaconv}
  - {model.schedule: 0, model.operator: deformable}
  - {model.schedule: 1-2-1, model.operator: deformable}
