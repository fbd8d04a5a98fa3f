#include "formats/names.h"

#include <string.h>
#include <sys/auxv.h>
#include <xxhash.h>

struct qd_name_slot {
    const char *name;
    size_t length, index;
};

qd_code qd_names_init(qd_names *names, size_t capacity, qd_arena *arena, qd_error *error) {
    size_t slots = 2;
    while (slots < capacity + capacity / 2 + 1)
        slots *= 2;
    *names = (qd_names){.slots = QD_NEW(arena, struct qd_name_slot, slots), .mask = slots - 1};
    /* Seeded for each process, so that nobody can prepare names that collide. */
    names->seed = XXH3_64bits((const void *)getauxval(AT_RANDOM), 16); // NOLINT(performance-no-int-to-ptr)
    return names->slots ? QD_OK : qd_no_room(arena, error);
}

static struct qd_name_slot *slot_of(const qd_names *names, const char *name, size_t length) {
    for (size_t at = XXH3_64bits_withSeed(name, length, names->seed);; at++) {
        struct qd_name_slot *slot = &names->slots[at & names->mask];
        if (!slot->name || (slot->length == length && memcmp(slot->name, name, length) == 0))
            return slot;
    }
}

size_t qd_names_add(qd_names *names, const char *name, size_t length, size_t index) {
    struct qd_name_slot *slot = slot_of(names, name, length);
    if (slot->name)
        return slot->index;
    *slot = (struct qd_name_slot){name, length, index};
    return QD_NO_INDEX;
}

size_t qd_names_find(const qd_names *names, const char *name, size_t length) {
    const struct qd_name_slot *slot = slot_of(names, name, length);
    return slot->name ? slot->index : QD_NO_INDEX;
}
