/* A model's graph or weights, from a file. It is accepted only if it is the very one that was
   built with this code, so nothing in it needs a further check. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* `name` is NULL if `data` is part of the code. */
typedef struct {
    const char *name;
    size_t size;
    uint64_t checksum;
    const void *data;
} contents;

static inline const char *message(const char *format, ...)
{
    static char text[2000];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    return text;
}

/* Fills `data`, which has room for the file and one byte more. */
static inline const char *read_file(const char *folder, const contents *wanted, unsigned char *data)
{
    char path[1800];
    if (snprintf(path, sizeof path, "%s/%s", folder ? folder : ".", wanted->name) >= (int)sizeof path)
        return "the name of the folder is too long";
    FILE *file = fopen(path, "rb");
    if (!file) return message("cannot open %s", path);
    const size_t size = fread(data, 1, wanted->size + 1, file);
    fclose(file);
    uint64_t sum = 0, sum_of_sums = 0;
    for (size_t at = 0; at + 4 <= size; at += 4) {
        uint32_t word;
        memcpy(&word, data + at, sizeof word);
        sum_of_sums += sum += word;
    }
    if (size == wanted->size && sum * 1000000007 + sum_of_sums == wanted->checksum) return NULL;
    return message("%s is damaged, or was not built with this library", path);
}

static inline const char *load_contents(const char *folder, contents *wanted)
{
    if (wanted->data) return NULL;
    unsigned char *data = malloc(wanted->size + 1);
    const char *failure = data ? read_file(folder, wanted, data) : "out of memory";
    if (failure) free(data);
    else wanted->data = data;
    return failure;
}

/* The steps of a graph's table: see graph_tables.py. */
enum { END, COPY, CALL, LAUNCH };

/* Gives the bytes of a file a name, when this is compiled. */
#ifdef __APPLE__
#define INCLUDE_FILE(name, file) INCLUDE_IN("__TEXT,__const", ".private_extern", "_" #name, name, file)
#else
#define INCLUDE_FILE(name, file) INCLUDE_IN(".rodata", ".hidden", #name, name, file)
#endif
#define INCLUDE_IN(section, hide, label, name, file) \
    __asm__(".pushsection " section "\n.globl " label "\n" hide " " label "\n.balign 64\n" \
            label ":\n.incbin \"" file "\"\n.byte 0\n.popsection\n"); \
    extern const unsigned char name[]
