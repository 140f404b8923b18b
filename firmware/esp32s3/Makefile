# Builds the bridge as a POSIX program, and the C programs that the tests drive.
# For another Mbed TLS: make MBEDTLS=/its/prefix BUILD=/another/folder

ROOT := ../..
BUILD ?= $(ROOT)/build/firmware
CFLAGS ?= -O2
FUZZ_CC ?= clang
FUZZ_SECONDS ?= 600

CORE := $(wildcard core/*.c)
NET := $(wildcard net/*.c)
BRIDGE := $(CORE) $(NET) $(wildcard port/posix/*.c)
TEST_SOURCES := $(wildcard $(ROOT)/tests/*/*.c)
HEADERS := $(wildcard core/*.h net/*.h port/posix/*.h $(ROOT)/tests/*/*.h)

COMPILE := -std=c11 -I. -Wall -Wextra
STRICT := -Wconversion -Wshadow -Wstrict-prototypes -Wvla -Wpedantic -Werror
SANITIZE := -g -O1 -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all
# The seeds hold every key, and tracing comparisons would slow the loops over a sector.
FUZZ := $(SANITIZE) -fsanitize=fuzzer -fno-sanitize-coverage=trace-cmp
LDLIBS := -pthread -lmbedtls -lmbedx509 -lmbedcrypto

ifdef MBEDTLS
COMPILE += -isystem $(MBEDTLS)/include
LDFLAGS += -L$(MBEDTLS)/lib -Wl,-rpath,$(MBEDTLS)/lib
endif

# GCC's shared sanitizer run-time refuses to start behind a library in LD_PRELOAD.
ifeq ($(findstring clang,$(shell $(CC) --version)),)
SANITIZE += -static-libasan -static-libubsan
endif

vpath %.c $(ROOT)/tests/support $(ROOT)/tests/firmware

sanitized_objects = $(1:%.c=$(BUILD)/sanitized/%.o)

.PHONY: bridge sanitized fuzz check-32-bit lint format
.DELETE_ON_ERROR:
.SECONDARY:

bridge: $(BUILD)/serial-hub-bridge
sanitized: $(BUILD)/sanitized/serial-hub-bridge

$(BUILD)/serial-hub-bridge: $(BRIDGE) $(HEADERS) Makefile
	@mkdir -p $(@D)
	$(CC) $(COMPILE) $(CFLAGS) $(BRIDGE) $(LDFLAGS) $(LDLIBS) -o $@

$(BUILD)/sanitized/serial-hub-bridge: $(call sanitized_objects,$(BRIDGE))
	$(CC) $(SANITIZE) $^ $(LDFLAGS) $(LDLIBS) -o $@

$(BUILD)/sanitized/%.o: %.c $(HEADERS) Makefile
	@mkdir -p $(@D)
	$(CC) $(COMPILE) $(STRICT) $(SANITIZE) -c $< -o $@

# A test program: the core, with a main() from the tests.
$(BUILD)/programs/%: %.c $(call sanitized_objects,$(CORE))
	@mkdir -p $(@D)
	$(CC) $(COMPILE) $(STRICT) $(SANITIZE) $^ -o $@

$(BUILD)/programs/kcp_probe: $(call sanitized_objects,net/kcp.c net/buffer.c)

$(BUILD)/fuzzers/%.o: %.c $(HEADERS) Makefile
	@mkdir -p $(@D)
	$(FUZZ_CC) $(COMPILE) $(STRICT) $(FUZZ) -c $< -o $@

$(BUILD)/fuzzers/fuzz_%: $(BUILD)/fuzzers/fuzz_%.o $(CORE:%.c=$(BUILD)/fuzzers/%.o)
	$(FUZZ_CC) $(FUZZ) $^ $(LDFLAGS) $(LDLIBS) -o $@

$(addprefix $(BUILD)/fuzzers/fuzz_,link websocket kcp): $(NET:%.c=$(BUILD)/fuzzers/%.o)

# Each fuzzer runs for FUZZ_SECONDS. The tests make their seeds.
fuzz:
	cd $(ROOT) && FUZZ_SECONDS=$(FUZZ_SECONDS) .venv/bin/pytest -s tests/firmware/test_fuzz.py

# A library for LD_PRELOAD.
$(BUILD)/shims/%.so: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(COMPILE) -Werror -O2 -shared -fPIC $< -o $@

# The microcontroller runs the same core, with 32-bit sizes and a small stack.
check-32-bit:
	for source in $(CORE); do \
		$(CC) -m32 $(COMPILE) $(STRICT) -Wframe-larger-than=1024 -Os -S $$source -o /dev/null || exit; \
	done

lint: check-32-bit
	clang-format --dry-run --Werror $(BRIDGE) $(HEADERS) $(TEST_SOURCES)
	printf '%s\n' $(BRIDGE) $(TEST_SOURCES) | xargs -P 4 -I {} clang-tidy --quiet {} -- $(COMPILE) \
		-isystem /usr/include/simavr

format:
	clang-format -i $(BRIDGE) $(HEADERS) $(TEST_SOURCES)
