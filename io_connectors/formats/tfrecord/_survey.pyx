# cython: boundscheck=False, wraparound=False, cdivision=True
"""Finds which features a batch of records has, and the kinds and lengths of each."""

include "common.pxi"
include "protobuf.pxi"
include "features.pxi"

cdef struct Shape:
    # The kind that came first. The rest hold one bit per kind.
    int first_kind
    int not_single
    int not_text

cdef struct Seen:
    Field key
    bint in_steps
    bint confirmed
    Shape shape
    # The feature in its latest row. It counts only once that record has proved well-formed.
    int64_t row
    Shape pending
    Seen* next_pending

cdef struct Survey:
    Names names[2]
    Seen* seen
    int64_t count
    int64_t capacity
    Seen* pending
    int64_t row
    bint sequence

cdef enum:
    FULL = 100


cdef int survey_entry(Survey* survey, const Field* entry, bint in_steps) except -1 nogil:
    cdef Field key
    if not read_key(entry, &key):
        return MALFORMED
    cdef Slot* slot = find_slot(&survey.names[in_steps], key.start, key.end - key.start, key.end)
    if slot.key == NULL:
        if survey.count == survey.capacity:
            return FULL
        fill_slot(slot, key.start, key.end - key.start, survey.count)
        survey.seen[survey.count].key = key
        survey.seen[survey.count].in_steps = in_steps
        survey.seen[survey.count].row = -1
        survey.count += 1
    cdef Seen* seen = &survey.seen[slot.index]
    if seen.row != survey.row:
        seen.row, seen.next_pending = survey.row, survey.pending
        survey.pending = seen
    seen.pending = Shape(NO_KIND, 0, 0)
    cdef Features cursor = features_of(entry, in_steps)
    cdef Feature feature = new_feature(NULL, not seen.shape.not_text)
    while next_feature(&cursor, entry.end, &feature, NULL):
        merge(&seen.pending, Shape(feature.kind, (feature.count != 1) << feature.kind,
                                   (not feature.is_text) << feature.kind))
        feature = new_feature(NULL, not seen.shape.not_text)
    return MALFORMED if cursor.malformed else NONE


cdef inline void merge(Shape* shape, Shape later) noexcept nogil:
    shape.first_kind = shape.first_kind or later.first_kind
    shape.not_single |= later.not_single
    shape.not_text |= later.not_text


cdef int survey_record(Survey* survey, Bytes p, Bytes end) except -1 nogil:
    cdef Field message, entry
    cdef Bytes q
    cdef int fault
    cdef bint in_steps
    survey.pending = NULL
    while p < end:
        p = next_field(p, end, &message)
        if p == NULL:
            return MALFORMED
        in_steps = survey.sequence and message.tag == FIELD_2
        q = message.start if message.tag == FIELD_1 or in_steps else message.end
        while q < message.end:
            q = next_field(q, message.end, &entry)
            if q == NULL:
                return MALFORMED
            fault = survey_entry(survey, &entry, in_steps) if entry.tag == FIELD_1 else NONE
            if fault:
                return fault
    while survey.pending != NULL:
        merge(&survey.pending.shape, survey.pending.pending)
        survey.pending.confirmed = True
        survey.pending = survey.pending.next_pending
    return NONE


def survey(array, bint framed, bint sequence, int64_t max_features):
    cdef Records records = view_records(array, framed)
    cdef Survey state
    cdef int64_t i, row, malformed = 0
    cdef int fault = FULL
    cdef Seen* seen
    state.sequence, state.capacity = sequence, 0
    while fault == FULL:
        if state.capacity >= max_features:
            raise OverflowError(f"more than {max_features} features")
        state.capacity = min(max(16 * state.capacity, 256), max_features)
        memory = [zeros(state.capacity * sizeof(Seen)), new_names(&state.names[0], state.capacity),
                  new_names(&state.names[1], state.capacity)]
        state.seen = <Seen*> address(memory[0])
        state.count = malformed = fault = 0
        with nogil:
            for row in range(records.count):
                state.row = row
                fault = survey_record(&state, payload_start(&records, row), payload_end(&records, row))
                if fault == FULL:
                    break
                malformed += fault == MALFORMED
    found = {}
    for i in range(state.count):
        seen = &state.seen[i]
        if seen.confirmed:
            name = (<const char*> seen.key.start)[:seen.key.end - seen.key.start].decode("utf-8")
            found[name, seen.in_steps] = (
                seen.shape.first_kind, seen.shape.not_single, seen.shape.not_text
            )
    return found, malformed
