#include "common/objectives/matryoshka.h"

#include "common/base/number.h"

#include <inttypes.h>

static bool has_width(const Widths *widths, int64_t width) {
    for (int i = 0; i < widths->count; i++)
        if (widths->values[i] == width) return true;
    return false;
}

bool matryoshka_widths(const Config *config, int64_t whole, Widths *widths, Error *error) {
    *widths = (Widths){.values = {whole}, .count = 1};
    for (const char *rest = config->loss.widths; *rest; rest += *rest == '\n') {
        const size_t size = strcspn(rest, "\n");
        const Label item = label_format("%.*s", (int)(size < 40 ? size : 40), rest);
        int64_t width;
        rest += size;
        if (!text_to_integer(item.text, &width) || width < 1 || width > whole)
            return FAIL(error, BAD_INPUT,
                        "loss.widths has '%s', but must be whole numbers from 1 to the embedding's "
                        "%" PRId64,
                        item.text, whole);
        if (has_width(widths, width)) continue;
        if (widths->count > MOST_WIDTHS)
            return FAIL(error, BAD_INPUT, "loss.widths may have at most %d numbers", MOST_WIDTHS);
        widths->values[widths->count++] = width;
    }
    return true;
}
