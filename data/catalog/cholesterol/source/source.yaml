format_version: 1
format: arff
openml: 204
files:
  - name: cholesterol.arff  # no checksum is pinned: it comes from OpenML's description
licence: CC BY 4.0
citation: >-
  Janosi, Steinbrunn, Pfisterer and Detrano (1989). Heart Disease (Cleveland). UCI Machine
  Learning Repository. OpenML 204.
rows: 303
shape: [13]
factors: [sex, cp, fbs, restecg, exang, slope, thal]
