format_version: 1
format: norb
files:
  - name: smallnorb-5x46789x9x18x6x2x96x96-training-dat.mat.gz
    md5: 66054832f9accfe74a0f4c36a75bc0a2
    urls:
      - https://cs.nyu.edu/~ylclab/data/norb-v1.0-small/smallnorb-5x46789x9x18x6x2x96x96-training-dat.mat.gz
      - https://cs.nyu.edu/~yann/data/norb-v1.0-small/smallnorb-5x46789x9x18x6x2x96x96-training-dat.mat.gz
  - name: smallnorb-5x46789x9x18x6x2x96x96-training-cat.mat.gz
    md5: 23c8b86101fbf0904a000b43d3ed2fd9
    urls:
      - https://cs.nyu.edu/~ylclab/data/norb-v1.0-small/smallnorb-5x46789x9x18x6x2x96x96-training-cat.mat.gz
      - https://cs.nyu.edu/~yann/data/norb-v1.0-small/smallnorb-5x46789x9x18x6x2x96x96-training-cat.mat.gz
  - name: smallnorb-5x46789x9x18x6x2x96x96-training-info.mat.gz
    md5: 51dee1210a742582ff607dfd94e332e3
    urls:
      - https://cs.nyu.edu/~ylclab/data/norb-v1.0-small/smallnorb-5x46789x9x18x6x2x96x96-training-info.mat.gz
      - https://cs.nyu.edu/~yann/data/norb-v1.0-small/smallnorb-5x46789x9x18x6x2x96x96-training-info.mat.gz
  - name: smallnorb-5x01235x9x18x6x2x96x96-testing-dat.mat.gz
    md5: e4ad715691ed5a3a5f138751a4ceb071
    urls:
      - https://cs.nyu.edu/~ylclab/data/norb-v1.0-small/smallnorb-5x01235x9x18x6x2x96x96-testing-dat.mat.gz
      - https://cs.nyu.edu/~yann/data/norb-v1.0-small/smallnorb-5x01235x9x18x6x2x96x96-testing-dat.mat.gz
  - name: smallnorb-5x01235x9x18x6x2x96x96-testing-cat.mat.gz
    md5: 5aa791cd7e6016cf957ce9bdb93b8603
    urls:
      - https://cs.nyu.edu/~ylclab/data/norb-v1.0-small/smallnorb-5x01235x9x18x6x2x96x96-testing-cat.mat.gz
      - https://cs.nyu.edu/~yann/data/norb-v1.0-small/smallnorb-5x01235x9x18x6x2x96x96-testing-cat.mat.gz
  - name: smallnorb-5x01235x9x18x6x2x96x96-testing-info.mat.gz
    md5: a9454f3864d7fd4bb3ea7fc3eb84924e
    urls:
      - https://cs.nyu.edu/~ylclab/data/norb-v1.0-small/smallnorb-5x01235x9x18x6x2x96x96-testing-info.mat.gz
      - https://cs.nyu.edu/~yann/data/norb-v1.0-small/smallnorb-5x01235x9x18x6x2x96x96-testing-info.mat.gz
licence: for research, not for sale
citation: >-
  LeCun, Huang and Bottou (2004). Learning methods for generic object recognition with
  invariance to pose and lighting.
rows: 48600
shape: [1, 28, 28]
factors: [category, instance, elevation, azimuth, lighting]
