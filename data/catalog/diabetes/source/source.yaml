format_version: 1
format: arff
openml: 37
files:
  - name: diabetes.arff
    md5: 3cbaa3e54586aa88cf6aacb4033e4470
    urls:
      - https://api.openml.org/data/v1/download/37/diabetes.arff
licence: Public, as OpenML lists it
citation: >-
  Smith, Everhart, Dickson, Knowler and Johannes (1988). Pima Indians Diabetes. OpenML 37.
rows: 768
shape: [8]
factors: [class]
