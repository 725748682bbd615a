FUZZ_SECONDS ?= 600
FUZZ_TARGETS ?=

.PHONY: fuzz

# Fuzzes the kernels and parsers under AddressSanitizer and UBSan. The usual build is left alone.
fuzz: dev
	$(BIN)/python -m tests.fuzz --seconds $(FUZZ_SECONDS) $(FUZZ_TARGETS)
