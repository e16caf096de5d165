# Builds the library, the HDF5 plug-in and tzread into build/. It needs libzstd and zlib, with their headers.
BUILD ?= build
# GCC's unroll-and-jam keeps the wavefront step's loops from being vectorized. Other compilers lack the option.
NO_JAM := $(shell $(CC) -Werror -fno-loop-unroll-and-jam -E -xc /dev/null > /dev/null 2>&1 && echo -fno-loop-unroll-and-jam)
CFLAGS ?= -O3
WARNINGS ?= -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wstrict-prototypes -Wmissing-prototypes -Wvla -Werror
# A fused multiply-add would round once where the format rounds twice.
FLAGS = -std=c99 -ffp-contract=off -fPIC -fvisibility=hidden $(NO_JAM) $(WARNINGS) $(CPPFLAGS) $(CFLAGS)
LIBRARIES = $(BUILD)/libtensorzip.a $(LDFLAGS) -lzstd -lz -lm

.PHONY: all clean
all: $(BUILD)/libtensorzip.a $(BUILD)/plugin/libh5tensorzip.so $(BUILD)/tzread

$(BUILD)/%.o: format/%.c tensorzip.h $(wildcard format/*.h)
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -c $< -o $@

$(BUILD)/libtensorzip.a: $(patsubst format/%.c,$(BUILD)/%.o,$(wildcard format/*.c))
	$(AR) rcs $@ $^

$(BUILD)/plugin/libh5tensorzip.so: programs/hdf5_plugin.c $(BUILD)/libtensorzip.a
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -shared $< $(LIBRARIES) -o $@

$(BUILD)/tzread: programs/tzread.c $(BUILD)/libtensorzip.a
	$(CC) $(FLAGS) $< $(LIBRARIES) -o $@

clean:
	$(RM) -r $(BUILD)
