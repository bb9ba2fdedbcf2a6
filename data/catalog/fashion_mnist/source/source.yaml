format_version: 1
format: idx
options:
  classes: [T-shirt/top, Trouser, Pullover, Dress, Coat, Sandal, Shirt, Sneaker, Bag, Ankle boot]
files:
  - name: train-images-idx3-ubyte.gz
    md5: 8d4fb7e6c68d591d4c3dfef9ec88bf0d
    urls:
      - http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/train-images-idx3-ubyte.gz
  - name: train-labels-idx1-ubyte.gz
    md5: 25c81989df183df01b3e8a0aad5dffbe
    urls:
      - http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/train-labels-idx1-ubyte.gz
  - name: t10k-images-idx3-ubyte.gz
    md5: bef4ecab320f06d8554ea6380940ec79
    urls:
      - http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/t10k-images-idx3-ubyte.gz
  - name: t10k-labels-idx1-ubyte.gz
    md5: bb300cfdad3c16e7a12a480ee83cd310
    urls:
      - http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/t10k-labels-idx1-ubyte.gz
licence: MIT
citation: >-
  Xiao, Rasul and Vollgraf (2017). Fashion-MNIST: a novel image dataset for benchmarking
  machine learning algorithms.
rows: 70000
shape: [1, 28, 28]
factors: [class]
