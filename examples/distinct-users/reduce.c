/* Sums the counts of adjacent equal keys. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(void) {
    char *line = NULL, *cookie = NULL;
    size_t capacity = 0;
    long total = 0;
    while (getline(&line, &capacity, stdin) >= 0) {
        char *tab = strchr(line, '\t');
        if (!tab) {
            fprintf(stderr, "reduce: no count in %s", line);
            return 1;
        }
        *tab = '\0';
        if (!cookie || strcmp(cookie, line) != 0) {
            if (cookie)
                printf("%s\t%ld\n", cookie, total);
            free(cookie);
            if (!(cookie = strdup(line))) {
                perror("reduce");
                return 1;
            }
            total = 0;
        }
        total += atol(tab + 1);
    }
    if (cookie)
        printf("%s\t%ld\n", cookie, total);
    return ferror(stdin) || fflush(stdout) != 0;
}
