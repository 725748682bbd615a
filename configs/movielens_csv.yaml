# MovieLens in CSV (20M and later) to a ranking set.
# It does what `movielens` does, for the editions that say nothing about their users.
params:
  input: null   # The folder of ratings.csv and movies.csv.
  output: null  # Gets train, eval, test and vocabulary.json.
  history: 50   # How many earlier movies a row holds at most.
  negatives: 4  # How many unrated movies to draw for a row.
  shards: 4     # How many files the train set has.
  seed: 0       # Decides the negatives and the shuffle.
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

  # A rating that matches nothing fails the run.
  - {type: join, name: with_movie, input: [ratings, movies], key: movie_id, max_unmatched_rate: 0}
  # Strictly earlier ratings, so that those of one second do not see each other.
  - type: history
    key: user_id
    time: timestamp
    columns:
      history: {value: "list(movie_id)", last: "${history}"}
  # No movie that a user rates, earlier or later, becomes their negative.
  - type: negatives
    column: movie_id
    count: ${negatives}
    from: movies
    exclude_seen_by: user_id
  # Each user's last rating is for test, and the one before for eval.
  - type: split
    name: parts
    key: user_id
    order_by: timestamp
    last: {eval: 1, test: 1}
    rest: train

  # A movie has one id wherever it stands. Id 0 is for padding, and 1 for unknown movies.
  - type: vocabulary
    fit_on: parts.train
    shared: {item: [movie_id, history, negatives]}
    reserved: 1
    path: ${output}/vocabulary.json
  - {type: assign_shards, only: train, num_shards: "${shards}", shuffle: true}
  # `serve_from` stores the encoding with the dataset, for recordmill.load_transform.
  - type: write_tfrecord
    path: ${output}
    serve_from: parts
    label: [rating, negatives]
