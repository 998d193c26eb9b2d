// UTF-8. A lone surrogate passes, as it does in a Python string.

#include "host.h"

static int bytes_for(int32_t point) {
    return 1 + (point > 0x7F) + (point > 0x7FF) + (point > 0xFFFF);
}

int encode_utf8(int32_t point, char *bytes) {
    int count = bytes_for(point);
    for (int i = count - 1; i > 0; i--, point >>= 6) bytes[i] = 0x80 | (point & 0x3F);
    bytes[0] = count == 1 ? point : 0xFF00 >> count | point;
    return count;
}

int decode_utf8(const char *bytes, int32_t *point) {
    uint8_t first = *bytes;
    int count = first < 0x80 ? 1 : first < 0xC0 ? 0 : first < 0xE0 ? 2 : first < 0xF0 ? 3 : 4;
    *point = count == 1 ? first : first & 0xFF >> count;
    for (int i = 1; i < count; i++) {
        if ((bytes[i] & 0xC0) != 0x80) return 0;
        *point = *point << 6 | (bytes[i] & 0x3F);
    }
    return *point <= 0x10FFFF && bytes_for(*point) == count ? count : 0;
}
