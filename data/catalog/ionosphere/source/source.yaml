format_version: 1
format: csv
files:
  - name: ionosphere.csv
    sha256: c3c36b692d178f83a1dc212112fa2c703a8b236a60b7146bf969e43b19efd3e1
licence: CC BY 4.0
citation: >-
  Sigillito, Wing, Hutton and Baker (1989). Ionosphere. UCI Machine Learning Repository. The
  values of Weka's copy, which equal OpenML 59's, rewritten as CSV.
rows: 351
shape: [34]
factors: [class]
