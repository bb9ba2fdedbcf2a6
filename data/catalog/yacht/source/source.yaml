format_version: 1
format: arff
openml: 42370
files:
  - name: yacht_hydrodynamics.arff  # no checksum is pinned: it comes from OpenML's description
licence: CC BY 4.0
citation: >-
  Gerritsma, Onnink and Versluis (1981). Yacht Hydrodynamics. UCI Machine Learning
  Repository. OpenML 42370.
rows: 308
shape: [6]
factors: []
