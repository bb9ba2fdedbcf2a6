format_version: 1
format: arff
openml: 1480
files:
  - name: ilpd.arff
    md5: 155295549a459387fb71312caf1b8360
    urls:
      - https://api.openml.org/data/v1/download/1590565/ilpd.arff
licence: CC BY 4.0
citation: >-
  Ramana, Babu and Venkateswarlu (2012). Indian Liver Patient Dataset. UCI Machine Learning
  Repository. OpenML 1480.
rows: 583
shape: [10]
factors: [V2, Class]
