format_version: 1
format: digits
files:
  - name: digits.csv
    package: sklearn/datasets/data/digits.csv.gz
    sha256: 6ebb3d2fee246a4e99363262ddf8a00a3c41bee6014c373ed9d9216ba7f651b8
licence: CC BY 4.0
citation: >-
  Alpaydin and Kaynak (1998). Optical Recognition of Handwritten Digits. UCI Machine
  Learning Repository. The copy that ships with scikit-learn.
rows: 1797
shape: [1, 8, 8]
factors: [digit]
