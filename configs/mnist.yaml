# A pair of MNIST or Fashion-MNIST idx files to TFRecord.
params:
  images: null  # Such as train-images-idx3-ubyte.gz, gzipped or not.
  labels: null  # Such as train-labels-idx1-ubyte.gz.
  output: null  # The folder to write.
steps:
  # `image` is 28x28 bytes.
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
  # Pairs them by position, and fails if their counts differ.
  - type: zip
    input: [images, labels]
  - type: write_tfrecord
    path: ${output}
