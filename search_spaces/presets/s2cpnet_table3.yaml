description: MSHNet with and without each of the three cross-domain modules (S²CPNet paper, Table III)
set:
  model.name: s2cp-mshnet
# prm is phase rectification, oam is orthogonal attention, and ssr is selective style recomposition.
rows:
  - {model.prm: true, model.oam: true, model.ssr: true}
  - {model.prm: false, model.oam: false, model.ssr: false}
  - {model.prm: true, model.oam: false, model.ssr: false}
  - {model.prm: false, model.oam: true, model.ssr: false}
  - {model.prm: false, model.oam: false, model.ssr: true}
  - {model.prm: false, model.oam: true, model.ssr: true}
