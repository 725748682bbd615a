# A pair of MNIST or Fashion-MNIST idx files, gzipped or not, to TFRecord. `image` is 28x28 bytes.
params:
  images: null
  labels: null
  output: null
steps:
  - type: read_fixed_length
    name: images
    path: ${images}
    header_bytes: 16
    record_bytes: 784
    fields:
      - {name: image, type: bytes, length: 784}
  - type: read_fixed_length
    name: labels
    path: ${labels}
    header_bytes: 8
    record_bytes: 1
    fields:
      - {name: label, type: uint8}
  - type: zip
    input: [images, labels]
  - type: write_tfrecord
    path: ${output}
