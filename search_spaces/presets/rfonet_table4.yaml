description: RFONet against the same U-Net with plain residual blocks (RFONet paper, Table IV)
rows:
  - {model.name: rfonet}
  - {model.name: resunet}
