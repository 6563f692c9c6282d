description: RFONet with and without the residual connection in each step (RFONet paper, Table VI)
rows:
  - {model.residual: true}
  - {model.residual: false}
