/* Reads the scenario file, which may be replaced at any time. Each line is
 *
 *     TARGET KEY VALUE
 *
 * TARGET is `driver`, a GPU's index, or INDEX/SLOT for a MIG instance. The last line for a key
 * wins, and a key with no line is unsupported. In place of a value, `hang` blocks until the line
 * changes, and the words in `failures` fail the call. The key `all` does so for a whole target. */

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define TRY(call) \
    do { \
        nvmlReturn_t code_ = (call); \
        if (code_ != NVML_SUCCESS) return code_; \
    } while (0)

enum { TEXT = 4096, NAP_MS = 10 };

static const struct {
    const char *word;
    nvmlReturn_t code;
} failures[] = {
    {"unsupported", NVML_ERROR_NOT_SUPPORTED}, {"forbidden", NVML_ERROR_NO_PERMISSION},
    {"unloaded", NVML_ERROR_DRIVER_NOT_LOADED}, {"lost", NVML_ERROR_GPU_IS_LOST},
    {"error", NVML_ERROR_UNKNOWN},
};

#ifndef SCENARIO
#define SCENARIO scenario_beside_library()
static const char *scenario_beside_library(void) {
    static char path[TEXT];
    Dl_info library;
    if (!*path && dladdr(failures, &library)) {
        const char *slash = strrchr(library.dli_fname, '/');
        int directory_length = slash ? slash + 1 - library.dli_fname : 0;
        snprintf(path, sizeof path, "%.*sscenario", directory_length, library.dli_fname);
    }
    return path;
}
#endif

/* Returns the scenario's text, with a newline in front. The caller holds the lock in `find`. The
 * benchmarks count this library's time too, so the file is read only when it has changed. */
static const char *scenario(void) {
    static char *kept;
    static struct stat known;
    struct stat now;
    if (stat(SCENARIO, &now) != 0) return "";
    if (kept && now.st_ino == known.st_ino && now.st_size == known.st_size &&
        memcmp(&now.st_ctim, &known.st_ctim, sizeof now.st_ctim) == 0)
        return kept;
    /* The old file stays open, so that no new one gets its inode. */
    static FILE *file;
    FILE *next = fopen(SCENARIO, "re");
    if (!next) return "";
    if (file) fclose(file);
    file = next;
    fstat(fileno(file), &known);
    kept = realloc(kept, known.st_size + 2);
    kept[0] = '\n';
    kept[1 + fread(kept + 1, 1, known.st_size, file)] = '\0';
    return kept;
}

static bool find(const char *target, const char *key, char value[TEXT]) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    char head[96];
    size_t length = snprintf(head, sizeof head, "\n%s %s ", target, key);
    const char *last = NULL;
    pthread_mutex_lock(&lock);
    for (const char *at = scenario(); (at = strstr(at, head));) last = at += length;
    if (last) snprintf(value, TEXT, "%.*s", (int)strcspn(last, "\n"), last);
    pthread_mutex_unlock(&lock);
    return last;
}

static nvmlReturn_t obey(const char *target, const char *key, char value[TEXT], nvmlReturn_t absent) {
    for (;; usleep(NAP_MS * 1000)) {
        if (!find(target, key, value)) return absent;
        if (strcmp(value, "hang") != 0) break;
    }
    for (size_t i = 0; i < sizeof failures / sizeof *failures; i++)
        if (strcmp(value, failures[i].word) == 0) return failures[i].code;
    return NVML_SUCCESS;
}

static nvmlReturn_t ask(const char *target, const char *key, char value[TEXT]) {
    TRY(obey(target, "all", value, NVML_SUCCESS));
    return obey(target, key, value, NVML_ERROR_NOT_SUPPORTED);
}

static nvmlReturn_t text(const char *target, const char *key, char *out, unsigned size) {
    char value[TEXT];
    TRY(ask(target, key, value));
    if (strlen(value) >= size) return NVML_ERROR_INSUFFICIENT_SIZE;
    strcpy(out, value);
    return NVML_SUCCESS;
}

static nvmlReturn_t wide(const char *target, const char *key, unsigned long long *out) {
    char value[TEXT];
    TRY(ask(target, key, value));
    *out = strtoull(value, NULL, 0);
    return NVML_SUCCESS;
}

static nvmlReturn_t number(const char *target, const char *key, unsigned *out) {
    unsigned long long value;
    TRY(wide(target, key, &value));
    *out = value;
    return NVML_SUCCESS;
}
