// Scratch memory is divided into rooms, and a room serves several uses in turn. A step takes its
// rooms when it writes them, and asserts that it still owns them when it reads. Builds without
// assertions keep no record.
#ifndef SAMPLER_COMMON_OWNERSHIP_H
#define SAMPLER_COMMON_OWNERSHIP_H

#include "assertions.h"
#include "portable.h"

enum { MOST_ROOMS = 5 };

// The value of an enumerator for a use, given a bit for each room that it fills. Its line's number
// tells it from the other uses of those rooms.
#define USE_OF(rooms) (__LINE__ << MOST_ROOMS | (rooms))

typedef struct {
    uint16_t of_room[MOST_ROOMS]; // the use that wrote there last, or 0
} Owners;

INLINE void disown_rooms(Owners *owners) {
    for (int room = 0; ASSERTS_ON && room < MOST_ROOMS; room++) owners->of_room[room] = 0;
}

INLINE void take_rooms(Owners *owners, int use) {
    for (int room = 0; ASSERTS_ON && room < MOST_ROOMS; room++)
        if (use >> room & 1) owners->of_room[room] = (uint16_t)use;
}

INLINE bool owns_rooms(const Owners *owners, int use) {
    bool owns = true;
    for (int room = 0; room < MOST_ROOMS; room++)
        owns &= !(use >> room & 1) || owners->of_room[room] == use;
    return owns;
}

#endif
