# As movielens, for the editions in CSV (20M and later), which say nothing about their users.
# `input` is the folder of ratings.csv and movies.csv.
params:
  input: null
  output: null
  history: 50
  negatives: 4
  shards: 4
  seed: 0
seed: ${seed}
steps:
  - type: read_csv
    path: ${input}/movies.csv
    schema: {movieId: int64, title: string, genres: string}
  - {type: select, rename: {movieId: movie_id}}
  - type: derive
    name: movies
    columns: {genres: "string_split(genres, '|')"}
  - type: read_csv
    path: ${input}/ratings.csv
    schema: {userId: int64, movieId: int64, rating: float32, timestamp: int64}
  - {type: select, name: ratings, rename: {userId: user_id, movieId: movie_id}}

  - {type: join, name: with_movie, input: [ratings, movies], key: movie_id, max_unmatched_rate: 0}
  - type: history
    key: user_id
    time: timestamp
    columns:
      history: {value: "list(movie_id)", last: "${history}"}
  # Before the split, so that no movie that a user rates later becomes their negative.
  - type: negatives
    column: movie_id
    count: ${negatives}
    from: movies
    exclude_seen_by: user_id
  - type: split
    name: parts
    key: user_id
    order_by: timestamp
    last: {eval: 1, test: 1}
    rest: train

  # A movie has one id wherever it stands. Id 0 is for padding, and 1 for unknown movies.
  - type: vocabulary
    input: parts.train
    fit_on: parts.train
    shared: {item: [movie_id, history, negatives]}
    reserved: 1
    path: ${output}/vocabulary.json
  - {type: assign_shards, num_shards: "${shards}", shuffle: true}
  - type: write_tfrecord
    path: ${output}/train
    serve_from: parts
    label: [rating, negatives]

  - {type: vocabulary, input: parts.eval, path: "${output}/vocabulary.json"}
  - {type: write_tfrecord, path: "${output}/eval"}
  - {type: vocabulary, input: parts.test, path: "${output}/vocabulary.json"}
  - {type: write_tfrecord, path: "${output}/test"}
