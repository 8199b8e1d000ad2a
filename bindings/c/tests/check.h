// What the test programs share.

#include <anywarp.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static int checks, failures;

static void check(int line, int holds) {
    checks++;
    if (!holds) {
        failures++;
        fprintf(stderr, "line %d failed; the last error: %s\n", line, anywarp_last_error());
    }
}

#define CHECK(condition) check(__LINE__, condition)
#define OK(call) CHECK((call) == ANYWARP_OK)
#define FAILS(call, status, words) CHECK((call) == (status) && strstr(anywarp_last_error(), words))
#define INVALID(call, words) FAILS(call, ANYWARP_INVALID_INPUT, words)

#define COUNT(type, ...) (sizeof((type[]){__VA_ARGS__}) / sizeof(type))
#define SHAPE(...) (size_t[]){__VA_ARGS__}, COUNT(size_t, __VA_ARGS__)
#define TENSOR(shape, ...) (&(anywarp_tensor){(float[]){__VA_ARGS__}, COUNT(float, __VA_ARGS__), shape, ANYWARP_F32})
#define OPTIONS(name, ...) (&(anywarp_##name##_options){sizeof(anywarp_##name##_options), __VA_ARGS__})

static int finish(const char *backend) {
    printf("anywarp %s on %s: %d of %d checks failed\n", anywarp_version(), backend, failures, checks);
    return failures > 0;
}
