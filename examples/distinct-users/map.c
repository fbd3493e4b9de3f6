/* Counts the cookies between "&xnbc=" and "|| HTTP", and prints "cookie<TAB>count".
 *
 * It combines in memory, in a table of fixed size: a cookie that needs another's slot has that
 * one printed first. The reducer adds up whatever was printed more than once. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SLOTS = 1 << 18 };

static struct slot {
    char *cookie;
    long count;
} table[SLOTS];

static void flush(struct slot *slot) {
    if (slot->cookie)
        printf("%s\t%ld\n", slot->cookie, slot->count);
    free(slot->cookie);
    *slot = (struct slot){0};
}

static void count(const char *cookie) {
    unsigned hash = 2166136261u; /* FNV-1a */
    for (const char *byte = cookie; *byte; byte++)
        hash = (hash ^ (unsigned char)*byte) * 16777619u;

    struct slot *slot = &table[hash % SLOTS];
    if (!slot->cookie || strcmp(slot->cookie, cookie) != 0) {
        flush(slot);
        if (!(slot->cookie = strdup(cookie))) {
            perror("map");
            exit(1);
        }
    }
    slot->count++;
}

int main(void) {
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, stdin) >= 0) {
        char *start = strstr(line, "&xnbc=");
        char *end = start ? strstr(start += strlen("&xnbc="), "|| HTTP") : NULL;
        if (end) {
            *end = '\0';
            count(start);
        }
    }
    for (int index = 0; index < SLOTS; index++)
        flush(&table[index]);
    return ferror(stdin) || fflush(stdout) != 0;
}
