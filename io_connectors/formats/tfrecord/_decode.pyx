# cython: boundscheck=False, wraparound=False, cdivision=True
"""tf.Example and tf.SequenceExample payloads to Arrow columns, by protobuf's rules."""

include "common.pxi"
include "protobuf.pxi"
include "features.pxi"

FAULTS = ("", "malformed", "unknown", "kind", "count", "text", "range")

cdef struct Column:
    int depth
    bint text
    # How many values each innermost list must have, or -1.
    int64_t width
    int64_t low
    int64_t high
    uint8_t* validity
    # For scalar numbers, the values. Otherwise int32 offsets, left 0 for a null row.
    uint8_t* cells
    Values values
    Growing step_ends
    Growing step_validity
    # The last row to have this feature, and the sizes before it: a repeated key replaces it.
    int64_t row
    int64_t items_mark
    int64_t data_mark
    int64_t steps_mark
    int fault
    int64_t found

cdef struct Batch:
    Column* columns
    int64_t width
    Names names[2]
    Bytes limit
    bint sequence
    bint strict
    int64_t row
    bint suspect


cdef inline int64_t value_count(const Column* column) noexcept nogil:
    if column.values.kind == INT64_LIST:
        return column.values.items.size // 8
    return column.values.items.size // 4 - (column.values.kind == BYTES_LIST)


cdef inline void clear_cell(Column* column, int64_t row) noexcept nogil:
    column.values.items.size, column.values.data.size = column.items_mark, column.data_mark
    column.step_validity.size = column.steps_mark
    column.step_ends.size = 4 * (column.steps_mark + 1)
    column.validity[row >> 3] &= ~(1 << (row & 7))
    if column.depth or column.values.kind == BYTES_LIST:
        (<int32_t*> column.cells)[row + 1] = 0


cdef inline void open_cell(Column* column, int64_t row) noexcept nogil:
    if column.row == row:
        clear_cell(column, row)
        column.fault = NONE
    column.row = row
    column.items_mark, column.data_mark = column.values.items.size, column.values.data.size
    column.steps_mark = column.step_validity.size


cdef void check_feature(Column* column, const Feature* feature) noexcept nogil:
    cdef const int64_t* numbers = <int64_t*> (column.values.items.data + feature.items_mark)
    cdef int64_t i
    if feature.kind != column.values.kind:
        column.fault, column.found = WRONG_KIND, feature.kind
    elif 0 <= column.width != feature.count:
        column.fault, column.found = WRONG_COUNT, feature.count
    elif not feature.is_text:
        column.fault = NOT_TEXT
    elif feature.kind == INT64_LIST and <uint64_t> column.high - <uint64_t> column.low + 1:
        for i in range(feature.count):
            if not column.low <= numbers[i] <= column.high:
                column.fault = OUT_OF_RANGE


cdef int read_cell(Batch* batch, Column* column, const Field* entry) except -1 nogil:
    cdef Features cursor = features_of(entry, column.depth == 2)
    cdef Values* values = &column.values
    cdef int64_t row = batch.row
    cdef uint8_t has_kind = False
    open_cell(column, row)
    cdef Feature feature = new_feature(values, column.text)
    while next_feature(&cursor, batch.limit, &feature, values):
        has_kind = feature.kind != NO_KIND
        if has_kind and not column.fault:
            check_feature(column, &feature)
        if column.depth == 2:
            append_offset(&column.step_ends, value_count(column))
            append(&column.step_validity, &has_kind, 1)
            feature = new_feature(values, column.text)
    if cursor.malformed or column.fault or not (has_kind or column.depth == 2):
        batch.suspect |= column.fault != NONE
        clear_cell(column, row)
        return MALFORMED if cursor.malformed else NONE
    column.validity[row >> 3] |= 1 << (row & 7)
    if column.depth == 2:
        (<int32_t*> column.cells)[row + 1] = column.step_validity.size
    elif column.depth == 1:
        (<int32_t*> column.cells)[row + 1] = value_count(column)
    else:
        values.items.size = column.items_mark
        if values.kind == BYTES_LIST:
            (<int32_t*> column.cells)[row + 1] = values.data.size
        elif values.kind == FLOAT_LIST:
            memcpy(column.cells + 4 * row, values.items.data + column.items_mark, 4)
        else:
            memcpy(column.cells + 8 * row, values.items.data + column.items_mark, 8)
    return NONE


cdef Bytes read_plain_scalars(const Batch* batch, Bytes p, Bytes end) noexcept nogil:
    """The shortcut for entries of a short key and one short value, written the usual way.

    Returns the first entry to which it does not apply.
    """
    cdef Names names = batch.names[0]
    cdef Column* columns = batch.columns
    cdef Bytes limit = batch.limit, value, stop
    cdef int64_t size, key_size, used, row = batch.row
    cdef uint64_t word
    cdef Slot* slot
    cdef Column* column
    # Whole words are read, so 16 bytes after the entry must be readable.
    end = min(end, limit - 16)
    while end - p >= 10:
        size, key_size = p[1], p[3]
        if p[0] != FIELD_1 or p[2] != FIELD_1 or size >= 128 or size > end - p - 2:
            break
        stop = p + 2 + size
        size -= key_size + 8
        if size < 0:
            break
        slot = find_slot(&names, p + 4, key_size, limit)
        if slot.key == NULL or slot.index < 0:
            break
        column = &columns[slot.index]
        # Three tags and three lengths stand between the key and the value.
        word = 0x000A02020412ULL + (<uint64_t> column.values.kind << 19) + size * 0x010001000100ULL
        if (load64(p + 4 + key_size) ^ word) << 16 or column.depth or column.row == row:
            break
        value = stop - size
        if column.values.kind == BYTES_LIST:
            used = column.values.data.size
            if column.values.data.capacity - used < 128:
                break
            if size <= 16:
                if column.text and (load64(value) | load64(value + 8) * (size > 8)) & HIGH_BITS:
                    if not is_utf8(value, stop):
                        break
                memcpy(column.values.data.data + used, value, 16)
            elif not column.text or is_utf8(value, stop):
                memcpy(column.values.data.data + used, value, size)
            else:
                break
            column.data_mark, column.values.data.size = used, used + size
            (<int32_t*> column.cells)[row + 1] = used + size
        elif column.values.kind == INT64_LIST and size:
            if size <= 8:
                word = load64(value)
                if (~word & HIGH_BITS) << (64 - 8 * size) != (<uint64_t> 1) << 63:
                    break
                word = varint_in_word(word, size)
            elif get_varint(value, stop, &word) != stop:
                break
            if not column.low <= <int64_t> word <= column.high:
                break
            (<uint64_t*> column.cells)[row] = word
        elif column.values.kind == FLOAT_LIST and size == 4:
            memcpy(column.cells + 4 * row, value, 4)
        else:
            break
        column.row = row
        column.validity[row >> 3] |= 1 << (row & 7)
        p = stop
    return p


cdef int read_entry(Batch* batch, const Field* entry, bint in_steps) except -1 nogil:
    cdef Field key
    if not read_key(entry, &key):
        return MALFORMED
    cdef Slot* slot = find_slot(&batch.names[in_steps], key.start, key.end - key.start, key.end)
    if slot.key != NULL and slot.index >= 0:
        return read_cell(batch, &batch.columns[slot.index], entry)
    cdef Features cursor = features_of(entry, in_steps)
    cdef Feature feature = new_feature(NULL, False)
    while next_feature(&cursor, batch.limit, &feature, NULL):
        pass
    if cursor.malformed:
        return MALFORMED
    return UNKNOWN_FEATURE if batch.strict and slot.key == NULL else NONE


cdef int read_record(Batch* batch, Bytes p, Bytes end) except -1 nogil:
    cdef Field message, entry
    cdef Bytes q
    cdef int fault, result = NONE
    cdef bint in_steps
    while p < end:
        p = next_field(p, end, &message)
        if p == NULL:
            return MALFORMED
        in_steps = batch.sequence and message.tag == FIELD_2
        if message.tag != FIELD_1 and not in_steps:
            continue
        q = message.start
        while True:
            if not in_steps:
                q = read_plain_scalars(batch, q, message.end)
            if q == message.end:
                break
            q = next_field(q, message.end, &entry)
            if q == NULL:
                return MALFORMED
            if entry.tag != FIELD_1:
                continue
            fault = read_entry(batch, &entry, in_steps)
            if fault == MALFORMED:
                return fault
            result |= fault
    return result


cdef report(Batch* batch, int fault, list faults):
    """Notes the row's first fault, and clears those of its columns."""
    cdef int64_t i, index = -1, found = 0
    for i in range(batch.width):
        if batch.columns[i].fault and not fault:
            fault, index, found = batch.columns[i].fault, i, batch.columns[i].found
        batch.columns[i].fault = NONE
    batch.suspect = False
    if fault:
        faults.append((batch.row, FAULTS[fault], index, found))


cdef object start_buffer(Growing* growing, int64_t capacity, int64_t zeroed):
    buffer = pa.allocate_buffer(capacity + 256, resizable=True)
    growing[0] = Growing(<PyObject*> buffer, address(buffer), zeroed, capacity + 256)
    memset(growing.data, 0, zeroed)
    return buffer


cdef list start_column(Column* column, spec, int64_t rows, hint):
    column.depth, column.values.kind, column.text = spec.depth, spec.kind, spec.text
    column.low, column.high = spec.low, spec.high
    column.width = spec.width if column.depth else 1
    cdef bint is_bytes = column.values.kind == BYTES_LIST
    column.row, column.items_mark = -1, 4 * is_bytes
    buffers = [
        zeros((rows + 7) // 8),
        zeros(4 * (rows + 1) if column.depth or is_bytes else 8 * rows),
        start_buffer(&column.values.items, hint[0], 4 if is_bytes else 0),
        start_buffer(&column.values.data, hint[1], 0),
    ]
    column.validity, column.cells = address(buffers[0]), address(buffers[1])
    if column.depth == 2:
        buffers.append(start_buffer(&column.step_ends, 0, 4))
        buffers.append(start_buffer(&column.step_validity, 0, 0))
    return buffers


cdef finish_column(Column* column, list buffers, int64_t rows):
    cdef int32_t* offsets = <int32_t*> column.cells
    cdef int64_t row, steps = column.step_validity.size
    cdef int32_t latest = 0
    cdef int kind = column.values.kind
    if column.depth or kind == BYTES_LIST:
        with nogil:
            for row in range(1, rows + 1):
                latest = max(latest, offsets[row])
                offsets[row] = latest
    if kind == NO_KIND:
        return pa.nulls(rows)
    if column.depth:
        # A slice of the buffer would be read-only, and the loader would have to copy it.
        length, parts = value_count(column), [None, buffers[2]]
    else:
        length, parts = rows, buffers[:2]
    if kind == BYTES_LIST:
        item = pa.string() if column.text else pa.binary()
        parts.append(buffers[3].slice(0, column.values.data.size))
    else:
        item = pa.float32() if kind == FLOAT_LIST else pa.int64()
    array = pa.Array.from_buffers(item, length, parts)
    if column.depth == 2:
        valid = pa.Array.from_buffers(pa.uint8(), steps, [None, buffers[5]]).cast(pa.bool_())
        parts = [valid.buffers()[1], buffers[4].slice(0, column.step_ends.size)]
        array = pa.Array.from_buffers(pa.list_(array.type), steps, parts, children=[array])
    if column.depth:
        array = pa.Array.from_buffers(pa.list_(array.type), rows, buffers[:2], children=[array])
    return array


cdef class Kernel:
    cdef Names names[2]
    cdef list specs, memory
    # Each column's bytes of output per byte of input in the last batch, to size the next.
    cdef list ratios
    cdef bint sequence, strict

    def __init__(self, specs, ignored, bint sequence, bint strict):
        cdef bytes key
        cdef Slot* slot
        self.specs, self.sequence, self.strict = list(specs), sequence, strict
        self.ratios = [(0.0, 0.0)] * len(specs)
        keys = [(spec.key, spec.depth == 2, -1) for spec in ignored]
        keys += [(spec.key, spec.depth == 2, index) for index, spec in enumerate(specs)]
        if any(spec.depth and spec.kind == NO_KIND for spec in specs):
            raise ValueError("a list column needs a kind")
        self.memory = [keys, new_names(&self.names[0], 4 * len(keys)),
                       new_names(&self.names[1], len(keys))]
        for key, in_steps, index in keys:
            slot = find_slot(&self.names[<bint> in_steps], key, len(key), <Bytes> key + len(key))
            fill_slot(slot, key, len(key), index)

    def decode(self, array, bint framed):
        cdef Records records = view_records(array, framed)
        cdef int64_t i, row, rows = records.count
        cdef int fault
        cdef list faults = []
        cdef double size = max(records.offsets[rows] - records.offsets[0] if rows else 0, 1)
        memory = zeros(len(self.specs) * sizeof(Column))
        cdef Batch batch
        batch.columns, batch.width = <Column*> address(memory), len(self.specs)
        batch.names, batch.limit = self.names, records.limit
        batch.sequence, batch.strict, batch.suspect = self.sequence, self.strict, False
        buffers = []
        for i, (items, data) in enumerate(self.ratios):
            # A list of fixed length needs no earlier batch to tell its size.
            known = 8 * min(self.specs[i].width * (rows + 8), int(size)) if self.specs[i].depth else 0
            hint = max(int(1.1 * size * items), known), int(1.1 * size * data)
            buffers.append(start_column(&batch.columns[i], self.specs[i], rows, hint))
        with nogil:
            for row in range(rows):
                batch.row = row
                fault = read_record(&batch, payload_start(&records, row), payload_end(&records, row))
                if fault or batch.suspect:
                    with gil:
                        report(&batch, fault, faults)
        self.ratios = [
            (batch.columns[i].values.items.size / size, batch.columns[i].values.data.size / size)
            for i in range(batch.width)
        ]
        return [finish_column(&batch.columns[i], buffers[i], rows) for i in range(batch.width)], faults
