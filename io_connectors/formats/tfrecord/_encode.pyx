# cython: boundscheck=False, wraparound=False, cdivision=True
"""Arrow columns to framed tf.Example or tf.SequenceExample records.

One pass sizes every row and a second writes it. Both go column by column, so that the branches
on a column's type are predictable. Writes may run up to 16 bytes past a cell, which spares most
calls to memcpy: what follows is written later, and each row's frame last of all.
"""

from libc.stdlib cimport calloc, free

include "common.pxi"
include "checksum.pxi"

cdef enum:
    SLACK = 16
    # Rows are written and checksummed in blocks that stay in the CPU's nearest cache.
    BLOCK_BYTES = 32 * 1024
    BLOCK_ROWS = 56

cdef extern from *:
    void __builtin_prefetch(const void* address, int for_writing, int locality) nogil

cdef enum Item:
    I64, I32, I16, I8, U32, U16, U8, F32, BINARY

ctypedef fused Integer:
    int64_t
    int32_t
    int16_t
    int8_t
    uint32_t
    uint16_t
    uint8_t

# The cells of a one-value column. For bytes these are the int32 offsets.
ctypedef fused Scalar:
    int64_t
    float
    int32_t

cdef dict ITEMS = {
    pa.int64(): I64, pa.int32(): I32, pa.int16(): I16, pa.int8(): I8, pa.uint32(): U32,
    pa.uint16(): U16, pa.uint8(): U8, pa.float32(): F32, pa.binary(): BINARY,
}

cdef struct Level:
    Bytes validity
    int64_t shift
    const int32_t* offsets

cdef struct Column:
    Item item
    int kind
    int depth
    # Rows, then steps or values, then values: `depth + 1` in all.
    Level levels[3]
    Bytes data
    Bytes data_end
    # A one-value entry up to its value, with room for four one-byte lengths. The key's field
    # starts at its third byte.
    Bytes prefix
    int64_t key_bytes
    # For each innermost list, the bytes that its values take.
    int64_t* run_bytes


cdef inline bint is_valid(const Level* level, int64_t i) noexcept nogil:
    i += level.shift
    return level.validity == NULL or (level.validity[i >> 3] >> (i & 7)) & 1


cdef inline int64_t field_size(int64_t size) noexcept nogil:
    return 1 + varint_size(size) + size


cdef inline uint8_t* put_field(uint8_t* p, uint8_t tag, int64_t size) noexcept nogil:
    p[0] = tag
    return put_varint(p + 1, size)


cdef inline int64_t integers(const Integer* values, int64_t count, uint8_t* p,
                             int64_t size) noexcept nogil:
    """Measures the values as varints if `p` is NULL; else writes their `size` bytes there."""
    if p == NULL:
        return varints_size(values, count)
    cdef uint8_t* end = p + size
    cdef int64_t i, done = 0
    # Once as many bytes are left as values, each takes one: a mask, or the padding after ids.
    while end - p > count - done:
        p = put_varint(p, <int64_t> values[done])
        done += 1
    for i in range(count - done):
        p[i] = <uint8_t> values[done + i]
    return size


cdef inline int64_t varints_size(const Integer* values, int64_t count) noexcept nogil:
    cdef Integer union = 0
    cdef int64_t i, size = 0
    cdef int32_t value, more = 0
    for i in range(count):
        union |= values[i]
    if <uint64_t> <int64_t> union < 1 << 7:
        return count
    if <uint64_t> <int64_t> union < 1 << 21 and count < 1 << 30:
        # Comparisons go into vector registers, where counting bits does not.
        for i in range(count):
            value = <int32_t> values[i]
            more += <int32_t> (value >= 1 << 7) + <int32_t> (value >= 1 << 14)
        return count + more
    for i in range(count):
        size += varint_size(<int64_t> values[i])
    return size


cdef int64_t run(const Column* column, int64_t first, int64_t count, uint8_t* p,
                 int64_t size) noexcept nogil:
    """Measures `count` values if `p` is NULL; else writes their `size` bytes there."""
    cdef Item item = column.item
    cdef const int32_t* offsets = column.levels[column.depth].offsets
    cdef int64_t i, length
    if item == BINARY:
        for i in range(first, first + count):
            length = offsets[i + 1] - offsets[i]
            if p == NULL:
                size += field_size(length)
            else:
                p = put_field(p, FIELD_1, length)
                if length:
                    memcpy(p, column.data + offsets[i], length)
                p += length
        return size
    if item == F32:
        if p != NULL and count:
            memcpy(p, column.data + 4 * first, 4 * count)
        return 4 * count
    if item == I64:
        return integers(<const int64_t*> column.data + first, count, p, size)
    if item == I32:
        return integers(<const int32_t*> column.data + first, count, p, size)
    if item == I16:
        return integers(<const int16_t*> column.data + first, count, p, size)
    if item == I8:
        return integers(<const int8_t*> column.data + first, count, p, size)
    if item == U32:
        return integers(<const uint32_t*> column.data + first, count, p, size)
    if item == U16:
        return integers(<const uint16_t*> column.data + first, count, p, size)
    return integers(<const uint8_t*> column.data + first, count, p, size)


cdef inline int64_t list_size(const Column* column, int64_t run_bytes) noexcept nogil:
    return run_bytes if column.kind == BYTES_LIST or run_bytes == 0 else field_size(run_bytes)


cdef inline int64_t measure_feature(Column* column, int64_t i) noexcept nogil:
    """The size of the Feature for innermost list `i`."""
    cdef const int32_t* offsets = column.levels[column.depth - 1].offsets
    column.run_bytes[i] = run(column, offsets[i], offsets[i + 1] - offsets[i], NULL, 0)
    return field_size(list_size(column, column.run_bytes[i]))


cdef inline uint8_t* put_feature(const Column* column, uint8_t* p, uint8_t tag, int64_t first,
                                 int64_t count, int64_t run_bytes) noexcept nogil:
    cdef int64_t size = list_size(column, run_bytes)
    p = put_field(put_field(p, tag, field_size(size)), column.kind << 3 | 2, size)
    if column.kind != BYTES_LIST and count:
        p = put_field(p, FIELD_1, run_bytes)
    return p + run(column, first, count, p, run_bytes)


cdef inline uint8_t* put_key(const Column* column, uint8_t* p, int64_t value_size) noexcept nogil:
    p = put_field(p, FIELD_1, column.key_bytes + field_size(value_size))
    memcpy(p, column.prefix + 2, column.key_bytes)
    return p + column.key_bytes


cdef inline int64_t steps_size(const Column* column, int64_t row) noexcept nogil:
    cdef int64_t step, size = 0
    for step in range(column.levels[0].offsets[row], column.levels[0].offsets[row + 1]):
        if is_valid(&column.levels[1], step):
            size += field_size(field_size(list_size(column, column.run_bytes[step])))
        else:
            size += 2
    return size


cdef inline int64_t scalar_size(const Scalar* cells, int64_t row) noexcept nogil:
    if Scalar is int32_t:
        return cells[row + 1] - cells[row]
    elif Scalar is float:
        return 4
    else:
        return varint_size(cells[row])


cdef inline int64_t entry_size(int64_t key_bytes, int64_t size) noexcept nogil:
    if key_bytes + 6 + size < 128:
        return key_bytes + 8 + size
    return field_size(key_bytes + field_size(field_size(field_size(size))))


cdef inline bint all_small(const Scalar* cells, int64_t rows, int64_t key_bytes) noexcept nogil:
    """Whether every entry's lengths take one byte each, and every integer at most four."""
    cdef int64_t row, union = 0
    cdef int32_t sizes = 0
    if Scalar is int32_t:
        for row in range(rows):
            sizes |= cells[row + 1] - cells[row]
        return key_bytes + 6 + sizes < 128
    elif Scalar is int64_t:
        for row in range(rows):
            union |= cells[row]
    return <uint64_t> union < 1 << 28 and key_bytes + 10 < 128


cdef void measure_scalars(const Column* column, const Scalar* cells, int64_t rows,
                          int64_t* sizes) noexcept nogil:
    cdef Level level = column.levels[0]
    cdef int64_t row, first = 0, count, key_bytes = column.key_bytes
    cdef int32_t value, size
    cdef uint64_t nulls
    if not all_small(cells, rows, key_bytes):
        for row in range(rows):
            if is_valid(&level, row):
                sizes[row] += entry_size(key_bytes, scalar_size(cells, row))
        return
    # With no branch this goes into vector registers. The few nulls are then taken off again.
    for row in range(rows):
        if Scalar is int64_t:
            value = <int32_t> cells[row]
            size = 1 + <int32_t> (value >= 1 << 7) + <int32_t> (value >= 1 << 14)
            size += <int32_t> (value >= 1 << 21)
        else:
            size = scalar_size(cells, row)
        sizes[row] += key_bytes + 8 + <uint32_t> size
    while level.validity != NULL and first < rows:
        count = min(BLOCK_ROWS, rows - first)
        nulls = valid_rows(&level, first, count) ^ (((<uint64_t> 1) << count) - 1)
        while nulls:
            row = first + trailing_zeros(nulls)
            nulls &= nulls - 1
            sizes[row] -= key_bytes + 8 + scalar_size(cells, row)
        first += count


cdef void measure_column(Column* column, int64_t rows, int64_t* sizes) noexcept nogil:
    if column.depth:
        measure_lists(column, rows, sizes)
    elif column.item == BINARY:
        measure_scalars[int32_t](column, column.levels[0].offsets, rows, sizes)
    elif column.item == F32:
        measure_scalars[float](column, <const float*> column.data, rows, sizes)
    else:
        measure_scalars[int64_t](column, <const int64_t*> column.data, rows, sizes)


cdef void measure_lists(Column* column, int64_t rows, int64_t* sizes) noexcept nogil:
    cdef int64_t row, step, size
    for row in range(rows):
        if not is_valid(&column.levels[0], row):
            continue
        if column.depth == 1:
            size = measure_feature(column, row)
        else:
            for step in range(column.levels[0].offsets[row], column.levels[0].offsets[row + 1]):
                if is_valid(&column.levels[1], step):
                    measure_feature(column, step)
            size = steps_size(column, row)
        sizes[row] += field_size(column.key_bytes + field_size(size))


cdef inline uint64_t valid_rows(const Level* level, int64_t first, int64_t count) noexcept nogil:
    """One bit for each of up to `BLOCK_ROWS` rows."""
    cdef uint64_t bits = 0, every = ((<uint64_t> 1) << count) - 1
    cdef int64_t i
    if level.validity == NULL:
        return every
    first += level.shift
    for i in range(((first & 7) + count + 7) >> 3):
        bits |= (<uint64_t> level.validity[(first >> 3) + i]) << (8 * i)
    return (bits >> (first & 7)) & every


cdef void write_scalars(const Column* column, const Scalar* cells, int64_t first, int64_t stop,
                        uint8_t** cursors) noexcept nogil:
    cdef int64_t row, size, i, key_bytes = column.key_bytes
    cdef Bytes prefix = column.prefix, data = column.data, data_end = column.data_end
    cdef uint8_t* p
    # Walking the set bits spares a branch on each null, which a CPU cannot predict.
    cdef uint64_t rows = valid_rows(&column.levels[0], first, stop - first)
    while rows:
        row = first + trailing_zeros(rows)
        rows &= rows - 1
        p = cursors[row]
        size = scalar_size(cells, row)
        if key_bytes + 6 + size >= 128:
            p = put_key(column, p, field_size(field_size(size)))
            size = field_size(size) if Scalar is int32_t else size
            cursors[row] = put_feature(column, p, FIELD_2, row, 1, size)
            continue
        memcpy(p, prefix, 16)
        i = 16
        while i < key_bytes + 8:
            memcpy(p + i, prefix + i, 16)
            i += 16
        p[1] = key_bytes + 6 + size
        p[key_bytes + 3] = size + 4
        p[key_bytes + 5] = size + 2
        p[key_bytes + 7] = size
        p += key_bytes + 8
        cursors[row] = p + size
        if Scalar is int32_t:
            if size <= 16 <= data_end - data - cells[row]:
                memcpy(p, data + cells[row], 16)
            elif size:
                memcpy(p, data + cells[row], size)
        elif Scalar is float:
            memcpy(p, cells + row, 4)
        else:
            put_varint(p, cells[row])


cdef void write_column(const Column* column, int64_t first, int64_t stop,
                       uint8_t** cursors) noexcept nogil:
    if column.depth:
        write_lists(column, first, stop, cursors)
    elif column.item == BINARY:
        write_scalars[int32_t](column, column.levels[0].offsets, first, stop, cursors)
    elif column.item == F32:
        write_scalars[float](column, <const float*> column.data, first, stop, cursors)
    else:
        write_scalars[int64_t](column, <const int64_t*> column.data, first, stop, cursors)


cdef void write_lists(const Column* column, int64_t first, int64_t stop,
                      uint8_t** cursors) noexcept nogil:
    cdef const int32_t* offsets = column.levels[column.depth - 1].offsets
    cdef int64_t row, i, size
    cdef uint8_t* p
    for row in range(first, stop):
        if not is_valid(&column.levels[0], row):
            continue
        if column.depth == 1:
            size = column.run_bytes[row]
            p = put_key(column, cursors[row], field_size(list_size(column, size)))
            p = put_feature(column, p, FIELD_2, offsets[row], offsets[row + 1] - offsets[row], size)
        else:
            size = steps_size(column, row)
            p = put_field(put_key(column, cursors[row], size), FIELD_2, size)
            for i in range(column.levels[0].offsets[row], column.levels[0].offsets[row + 1]):
                if is_valid(&column.levels[1], i):
                    p = put_feature(column, p, FIELD_1, offsets[i], offsets[i + 1] - offsets[i],
                                    column.run_bytes[i])
                else:
                    p = put_field(p, FIELD_1, 0)
        cursors[row] = p


cdef int describe(Column* column, bytes key, array, list alive) except -1:
    """Points `column` at the array's buffers. `alive` keeps what is allocated for it."""
    cdef Level* level
    cdef uint8_t[32] head
    for depth in range(3):
        level = &column.levels[depth]
        buffers = array.buffers()
        level.shift = array.offset
        level.validity = address(buffers[0]) if array.null_count else NULL
        level.offsets = <const int32_t*> address(buffers[1]) + level.shift
        column.depth = depth
        if not pa.types.is_list(array.type):
            break
        alive.append(pa.allocate_buffer(8 * len(array)))
        column.run_bytes = <int64_t*> address(alive[len(alive) - 1])
        array = array.values
    if array.type not in ITEMS or (not column.depth and I64 < ITEMS[array.type] < F32):
        raise TypeError(f"cannot encode {array.type} at depth {column.depth}")
    column.item = ITEMS[array.type]
    if column.item == BINARY:
        column.kind = BYTES_LIST
        column.data = address(buffers[2])
        column.data_end = column.data + <int64_t> (0 if buffers[2] is None else buffers[2].size)
    else:
        column.kind = FLOAT_LIST if column.item == F32 else INT64_LIST
        column.data = address(buffers[1]) + level.shift * <int64_t> array.type.byte_width
    key = head[:put_field(head, FIELD_1, len(key)) - head] + key
    column.key_bytes = len(key)
    cdef bytes prefix = (
        bytes([FIELD_1, 0]) + key
        + bytes([FIELD_2, 0, column.kind << 3 | 2, 0, FIELD_1, 0]) + bytes(SLACK)
    )
    alive.append(prefix)
    column.prefix = prefix
    return 0


cdef struct Map:
    # One of the record's two maps: its columns, and its size in each row.
    Column* columns
    int64_t count
    int64_t* sizes


cdef int64_t measure(Map* maps, int64_t rows, int64_t* ends) noexcept nogil:
    """Sizes every map and record. Returns the total."""
    cdef int64_t row, i, m, total = 0
    for m in range(2):
        for i in range(maps[m].count):
            measure_column(&maps[m].columns[i], rows, maps[m].sizes)
    ends[0] = 0
    for row in range(rows):
        total += FRAME_BYTES + field_size(maps[0].sizes[row])
        if maps[1].count:
            total += field_size(maps[1].sizes[row])
        ends[row + 1] = total
    return total


cdef void write(Map* maps, int64_t rows, const int64_t* ends, uint8_t* out,
                uint8_t** cursors) noexcept nogil:
    cdef int64_t row, i, m, first = 0, stop, ahead, line
    cdef int64_t lines = BLOCK_BYTES // 64 // max(maps[0].count + maps[1].count, 1) + 1
    while first < rows:
        stop = first + 1
        while stop < min(rows, first + BLOCK_ROWS) and ends[stop] - ends[first] < BLOCK_BYTES:
            stop += 1
        for row in range(first, stop):
            cursors[row] = out + ends[row] + HEADER_BYTES
        ahead = ends[stop]
        for m in range(2 if maps[1].count else 1):
            for row in range(first, stop):
                cursors[row] = put_field(cursors[row], FIELD_2 if m else FIELD_1, maps[m].sizes[row])
            for i in range(maps[m].count):
                write_column(&maps[m].columns[i], first, stop, cursors)
                # Writing by column looks random to the CPU, so it is told what the next block is.
                for line in range(lines):
                    __builtin_prefetch(out + ahead, 1, 2)
                    ahead += 64
        for row in range(first, stop):
            seal_frame(out + ends[row], ends[row + 1] - ends[row] - FRAME_BYTES)
        first = stop


def encode(int64_t rows, list features, list feature_lists):
    cdef int64_t i, total
    cdef Map[2] maps
    cdef list alive = []
    offsets, scratch = pa.allocate_buffer(8 * (rows + 1)), pa.allocate_buffer(24 * rows)
    cdef int64_t* ends = <int64_t*> address(offsets)
    cdef int64_t* sizes = <int64_t*> address(scratch)
    cdef uint8_t* out
    cdef Column* columns = <Column*> calloc(len(features) + len(feature_lists) + 1, sizeof(Column))
    if columns == NULL:
        raise MemoryError
    try:
        for i, (key, array) in enumerate(features + feature_lists):
            describe(&columns[i], key, array, alive)
            if len(array) != rows or (columns[i].depth == 2) != (i >= len(features)):
                raise ValueError(f"column {key!r} has the wrong length or depth")
        maps[0] = Map(columns, len(features), sizes)
        maps[1] = Map(columns + len(features), len(feature_lists), sizes + rows)
        with nogil:
            memset(sizes, 0, 16 * rows)
            total = measure(maps, rows, ends)
        data = pa.allocate_buffer(total + SLACK)
        out = address(data)
        with nogil:
            write(maps, rows, ends, out, <uint8_t**> (sizes + 2 * rows))
    finally:
        free(columns)
    return pa.Array.from_buffers(pa.large_binary(), rows, [None, offsets, data.slice(0, total)], 0)
