FUZZ_SECONDS ?= 600

.PHONY: fuzz

# Fuzzes the TFRecord kernels under AddressSanitizer. Their usual build is left alone.
fuzz: dev
	$(BIN)/python -m tests.fuzz.sanitize --seconds $(FUZZ_SECONDS)
