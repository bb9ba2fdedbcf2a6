format_version: 1
format: cars3d
files:
  - name: nips2015-analogy-data.tar.gz
    md5: 4e866a7919c1beedf53964e6f7a23686
    urls:
      - http://www.scottreed.info/files/nips2015-analogy-data.tar.gz
licence: not stated
citation: >-
  Reed, Zhang, Zhang and Lee (2015). Deep visual analogy-making.
rows: 17568
shape: [3, 64, 64]
factors: [elevation, azimuth, object_type]
