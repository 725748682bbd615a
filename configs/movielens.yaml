# MovieLens 1M to a ranking set, with histories and negatives.
# Each row is a rating with its movie, its user, their earlier movies and some they never rated.
params:
  input: null   # The folder of ratings.dat, movies.dat and users.dat.
  output: null  # Gets train, eval, test and vocabulary.json.
  history: 50   # How many earlier movies a row holds at most.
  negatives: 4  # How many unrated movies to draw for a row.
  shards: 4     # How many files the train set has.
  seed: 0       # Decides the negatives and the shuffle.
seed: ${seed}
steps:
  - type: read_csv
    delimiter: "::"
    header: false
    quoting: false
    path: ${input}/movies.dat
    encoding: latin-1
    schema: {movie_id: int64, title: string, genres: string}
  - type: derive
    name: movies
    columns: {genres: "string_split(genres, '|')"}
  - type: read_csv
    name: users
    delimiter: "::"
    header: false
    quoting: false
    path: ${input}/users.dat
    schema: {user_id: int64, gender: string, age: int64, occupation: int64, zip: string}
  - type: read_csv
    name: ratings
    delimiter: "::"
    header: false
    quoting: false
    path: ${input}/ratings.dat
    schema: {user_id: int64, movie_id: int64, rating: float32, timestamp: int64}

  # A rating that matches nothing fails the run.
  - {type: join, name: with_movie, input: [ratings, movies], key: movie_id, max_unmatched_rate: 0}
  - {type: join, name: with_user, input: [with_movie, users], key: user_id, max_unmatched_rate: 0}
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
