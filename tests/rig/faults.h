/* Makes one chosen allocation or use of the disk fail. The linker's --wrap puts it in front of the real
 * calls. */
#pragma once

#include "rig/rig.h"

typedef enum {
    RIG_ALLOCATION, /* one from any arena */
    RIG_BUDGET,     /* one from the memory budget, and all that follow it */
    RIG_MALLOC,     /* one from the system, by quantd, SQLite or PCRE2 */
    RIG_DISK,       /* one call on a file of the store or of a spool */
} rig_fault;

/* Takes over the allocators of SQLite and PCRE2. Call it before their first use. */
void rig_watch_libraries();

/* Lets `turn` calls of that kind pass, and fails the next. */
void rig_arm(rig_fault fault, long turn);

/* Tells whether any call failed. */
bool rig_disarm();
