format_version: 1
format: shapes3d
files:
  - name: 3dshapes.h5
    sha256: 0a0f6ed98baff276a50f3a081a7434d788da63cb135a98189b2a5b5769be1785
    urls:
      - https://storage.googleapis.com/3d-shapes/3dshapes.h5
licence: Apache-2.0
citation: >-
  Burgess and Kim (2018). 3D Shapes dataset.
rows: 480000
shape: [3, 28, 28]
factors: [floor_hue, wall_hue, object_hue, scale, shape, orientation]
