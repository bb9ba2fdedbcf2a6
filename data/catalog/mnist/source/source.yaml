format_version: 1
format: idx
options: {factor: digit}
files:
  - name: train-images-idx3-ubyte.gz
    md5: f68b3c2dcbeaaa9fbdd348bbdeb94873
    urls:
      - https://ossci-datasets.s3.amazonaws.com/mnist/train-images-idx3-ubyte.gz
      - http://yann.lecun.com/exdb/mnist/train-images-idx3-ubyte.gz
  - name: train-labels-idx1-ubyte.gz
    md5: d53e105ee54ea40749a09fcbcd1e9432
    urls:
      - https://ossci-datasets.s3.amazonaws.com/mnist/train-labels-idx1-ubyte.gz
      - http://yann.lecun.com/exdb/mnist/train-labels-idx1-ubyte.gz
  - name: t10k-images-idx3-ubyte.gz
    md5: 9fb629c4189551a2d022fa330f9573f3
    urls:
      - https://ossci-datasets.s3.amazonaws.com/mnist/t10k-images-idx3-ubyte.gz
      - http://yann.lecun.com/exdb/mnist/t10k-images-idx3-ubyte.gz
  - name: t10k-labels-idx1-ubyte.gz
    md5: ec29112dd5afa0611ce80d1b7f02629c
    urls:
      - https://ossci-datasets.s3.amazonaws.com/mnist/t10k-labels-idx1-ubyte.gz
      - http://yann.lecun.com/exdb/mnist/t10k-labels-idx1-ubyte.gz
licence: CC BY-SA 3.0
citation: >-
  LeCun, Cortes and Burges (1998). The MNIST database of handwritten digits.
rows: 70000
shape: [1, 28, 28]
factors: [digit]
