cdef extern from "checksum.h" nogil:
    void crc_init()
    uint32_t crc_of(Bytes p, size_t size)
    uint32_t crc_by_table(uint32_t crc, Bytes p, size_t size)
    uint32_t masked_crc(Bytes p, size_t size)
    void seal_frame(uint8_t* frame, size_t size)

crc_init()
