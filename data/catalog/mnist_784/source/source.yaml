format_version: 1
format: arff_images
openml: 554
files:
  - name: mnist_784.arff
    md5: 0298d579eb1b86163de7723944c7e495
    urls:
      - https://api.openml.org/data/v1/download/52667/mnist_784.arff
options: {shape: [1, 28, 28], test_rows: 10000}
licence: Public, as OpenML lists it
citation: >-
  LeCun, Cortes and Burges (1998). The MNIST database of handwritten digits. OpenML 554.
rows: 70000
shape: [1, 28, 28]
factors: [class]
