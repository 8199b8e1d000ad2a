// Wide pixels, masks, models from memory, and cancelling: embedding BACKEND [RAFT_CHECKPOINT], beside the files of models.py.

#define _POSIX_C_SOURCE 200809L

#include "check.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

enum { W = 40, H = 24, PIXELS = W * H, LENGTH = 2 * PIXELS, CENTRE = 12 * W + 20 };

static anywarp_device *device;
static float motion[LENGTH], want[LENGTH];

// From 0 to 1, and different in each channel.
static float shade(int x, int y, size_t channel) {
    return (float)(0.5 + 0.24 * sin(0.5 * x + (double)channel) + 0.24 * sin(0.4 * y + 2.0 * (double)channel));
}

// For a value that is a normal half.
static uint16_t to_half(float value) {
    int exponent;
    const float fraction = frexpf(value, &exponent);
    return (uint16_t)((exponent + 13) * 1024 + lroundf(2048 * fraction));
}

// Frame 0, or frame 1, which has moved 2 to the right. Alpha and padding are NaN, and no row is aligned.
static anywarp_image draw(int frame, anywarp_pixel_format format, float white) {
    static uint8_t rows[2][1 + H * (16 * W + 4)];
    const int order = format % 5, depth = format / 5;
    const size_t channels = order == 4 ? 1 : order < 2 ? 3 : 4, size = (size_t[]){1, 2, 2, 4}[depth];
    const size_t stride = W * channels * size + 4;
    uint8_t *data = memset(rows[frame] + 1, 0xff, H * stride);
    for (int i = 0; i < PIXELS; i++) {
        for (size_t c = 0; c < channels && c < 3; c++) {
            const float value = white * shade(i % W - 2 * frame, i / W, order % 2 ? 2 - c : c);
            const uint16_t word = depth == 2 ? to_half(value) : (uint16_t)(value + 0.5f);
            const uint8_t byte = (uint8_t)word;
            const void *sample = (const void *[]){&byte, &word, &word, &value}[depth];
            memcpy(data + (size_t)(i / W) * stride + ((size_t)(i % W) * channels + c) * size, sample, size);
        }
    }
    return (anywarp_image){data, H * stride - 4, W, H, stride, format};
}

static void *read_file(const char *path, size_t *length) {
    FILE *file = fopen(path, "rb");
    fseek(file, 0, SEEK_END);
    void *data = malloc(*length = (size_t)ftell(file));
    rewind(file);
    CHECK(fread(data, 1, *length, file) == *length);
    fclose(file);
    return data;
}

// The bytes are gone before any weight is needed.
static anywarp_status from_memory(const char *path, const anywarp_flow_model_options *options, anywarp_flow_model **model) {
    size_t length;
    void *data = read_file(path, &length);
    const anywarp_status status = anywarp_flow_model_from_memory(data, length, options, model);
    free(memset(data, 0xff, length));
    return status;
}

// It frees the model.
static anywarp_flow *estimator(anywarp_flow_model *model, const anywarp_flow_options *options) {
    anywarp_flow *flow;
    OK(anywarp_flow_new(device, model, W, H, options, &flow));
    anywarp_flow_model_free(model);
    return flow;
}

// Whether the probe saw these two channels, each times a gain plus an offset.
static int saw(size_t first, size_t second, const float gain[2], const float offset[2], float tolerance) {
    int is_close = 1;
    for (int i = 0; i < LENGTH; i++) {
        const int frame = i % 2;
        const float level = shade(i / 2 % W - 2 * frame, i / 2 / W, frame ? second : first);
        is_close &= fabsf(motion[i] - gain[frame] * level - offset[frame]) <= tolerance;
    }
    return is_close;
}

#define TWO(...) (float[]){__VA_ARGS__}

static void pixels(void) {
    anywarp_flow_model *model;
    OK(anywarp_flow_model_open_with("probe.onnx", OPTIONS(flow_model, .range = 1, .output = "flow"), &model));
    anywarp_flow *probe = estimator(model, NULL), *builtin = estimator(NULL, NULL);
    anywarp_image a, b;
    for (anywarp_pixel_format format = ANYWARP_RGB8; format <= ANYWARP_GREY32F; format++) {
        const float white = (float[]){255, 65535, 1, 1}[format / 5], step = (float[]){2e-3f, 1e-5f, 2.5e-4f, 1e-6f}[format / 5];
        a = draw(0, format, white), b = draw(1, format, white);
        OK(anywarp_flow_estimate(probe, &a, &b, motion, LENGTH));
        CHECK(saw(0, format % 5 == 4 ? 0 : 2, TWO(1, 1), TWO(0, 0), step));
    }

    const struct { anywarp_pixel_format format; float white; } units[] = {
        {ANYWARP_GREY16, 1023}, {ANYWARP_BGR16, 4095}, {ANYWARP_RGB32F, 255}, {ANYWARP_RGBA16F, 40}};
    for (size_t i = 0; i < sizeof units / sizeof *units; i++) {
        a = draw(0, units[i].format, units[i].white), b = draw(1, units[i].format, units[i].white);
        OK(anywarp_flow_estimate(builtin, &a, &b, motion, LENGTH));
        CHECK(fabsf(motion[2 * CENTRE] - 2) < 0.1f && fabsf(motion[2 * CENTRE + 1]) < 0.1f);
    }

    // A half that has overflowed is an error, but in linear light only a highlight.
    memcpy((void *)b.data, &(uint16_t){0x7c00}, 2);
    INVALID(anywarp_flow_estimate(builtin, &a, &b, motion, LENGTH), "`second`: the frame has NaN or infinite");
    a.format = b.format = ANYWARP_RGBA16F | ANYWARP_LINEAR;
    OK(anywarp_flow_estimate(builtin, &a, &b, motion, LENGTH));
    CHECK(fabsf(motion[2 * CENTRE] - 2) < 0.1f);
    // A network gets linear light with a display's curve, which halves the contrast between dark and bright.
    const int dark = 12 * W + 9, bright = 4 * W + 3;
    for (anywarp_pixel_format format = ANYWARP_RGB16; format <= ANYWARP_RGB32F; format += 5) {
        const float white = format == ANYWARP_RGB16 ? 65535 : 1;
        a = draw(0, format, white), b = draw(1, format, white);
        a.format = b.format = format | ANYWARP_LINEAR;
        OK(anywarp_flow_estimate(probe, &a, &b, motion, LENGTH));
        CHECK(motion[2 * dark] < motion[2 * bright] && motion[2 * dark] > 2 * motion[2 * bright] * shade(9, 12, 0) / shade(3, 4, 0));
    }

    a = draw(0, ANYWARP_RGB32F, 1), b = draw(1, ANYWARP_RGB32F, 255);
    INVALID(anywarp_flow_estimate(builtin, &a, &b, motion, LENGTH), "different units");
#define WITH(field, value, words) b = a, b.field = value, INVALID(anywarp_flow_estimate(builtin, &a, &b, motion, LENGTH), words)
    WITH(stride, 3 * W, "the stride counts bytes");
    WITH(length, 3 * PIXELS, "but there are");
    WITH(format, ANYWARP_GREY32F + 1, "`second.format` is 20");
    WITH(format, 2 * ANYWARP_LINEAR, "`second.format` is 512");
    anywarp_flow_free(probe);
    anywarp_flow_free(builtin);
}

static void masks(void) {
    static float backward[LENGTH], mask[PIXELS];
    const anywarp_image a = draw(0, ANYWARP_RGB16, 65535), b = draw(1, ANYWARP_RGB16, 65535);
    for (int both = 0; both < 2; both++) {
        anywarp_flow *flow = estimator(NULL, OPTIONS(flow, .both = both));
        OK(anywarp_flow_estimate_both(flow, &a, &b, motion, backward, LENGTH));
        CHECK(fabsf(motion[2 * CENTRE] - 2) < 0.1f && fabsf(backward[2 * CENTRE] + 2) < 0.1f);
        OK(anywarp_flow_estimate(flow, &b, &a, want, LENGTH));
        CHECK(fabsf(want[2 * CENTRE] - backward[2 * CENTRE]) < 1e-3f);
        INVALID(anywarp_flow_estimate_both(flow, &a, &b, motion, NULL, LENGTH), "`backward` is NULL");
        INVALID(anywarp_flow_estimate_both(flow, &a, &b, motion, backward, PIXELS), "`forward` must have");
        anywarp_flow_free(flow);
    }

    // The true motion, but for one pixel. The last two columns leave the frame.
    for (int i = 0; i < LENGTH; i++) {
        backward[i] = -(motion[i] = i % 2 ? 0 : 2);
    }
    motion[2 * CENTRE] = 8;
    int occluded = 0, doubted = 0;
    OK(anywarp_motion_occlusion(device, motion, backward, LENGTH, W, H, mask, PIXELS));
    for (int i = 0; i < PIXELS; i++) {
        occluded += mask[i] == (i == CENTRE || i % W >= W - 2);
    }
    OK(anywarp_motion_confidence(device, motion, LENGTH, &a, &b, mask, PIXELS));
    for (int i = 0; i < PIXELS; i++) {
        doubted += mask[i] == (i != CENTRE) || i % W >= W - 2;
    }
    CHECK(occluded == PIXELS && doubted == PIXELS);

    INVALID(anywarp_motion_occlusion(device, motion, NULL, LENGTH, W, H, mask, PIXELS), "`backward` is NULL");
    INVALID(anywarp_motion_occlusion(device, motion, backward, LENGTH, W, H - 1, mask, PIXELS), "not twice");
    INVALID(anywarp_motion_occlusion(device, motion, backward, LENGTH, W, H, mask, LENGTH), "`mask` must have");
    INVALID(anywarp_motion_confidence(NULL, motion, LENGTH, &a, &b, mask, PIXELS), "`device` is NULL");
    INVALID(anywarp_motion_confidence(device, motion, LENGTH - 2, &a, &b, mask, PIXELS), "not twice");
    anywarp_image narrow = b;
    narrow.width--;
    INVALID(anywarp_motion_confidence(device, motion, LENGTH, &a, &narrow, mask, PIXELS), "sizes differ");
}

static void estimate(anywarp_flow_model *model, const anywarp_flow_options *options, float *to) {
    const anywarp_image a = draw(0, ANYWARP_RGB32F, 1), b = draw(1, ANYWARP_RGB32F, 1);
    anywarp_flow *flow = estimator(model, options);
    OK(anywarp_flow_estimate(flow, &a, &b, to, LENGTH));
    anywarp_flow_free(flow);
}

static void onnx_flow(void) {
    anywarp_flow_model *model;
#define PROBE(...) from_memory("probe.onnx", OPTIONS(flow_model, __VA_ARGS__), &model)
    OK(PROBE(.range = 255, .output = "flow"));
    estimate(model, NULL, motion);
    CHECK(saw(0, 2, TWO(255, 255), TWO(0, 0), 1e-3f));
    OK(PROBE(.range = 2, .mean = {1, 2, 3}, .std = {4, 5, 8}, .bgr = 1, .output = "flow"));
    estimate(model, NULL, motion);
    CHECK(saw(2, 0, TWO(0.5f, 0.25f), TWO(-0.25f, -0.375f), 1e-5f));
    OK(PROBE(.range = 1, .unit = 20, .output = "negated"));
    estimate(model, NULL, motion);
    CHECK(saw(0, 2, TWO(-20, -20), TWO(0, 0), 1e-4f));

    INVALID(anywarp_flow_model_open("probe.onnx", &model), "which range");
    CHECK(model == NULL);
    INVALID(PROBE(.bgr = 1), "which range");
    INVALID(PROBE(.range = NAN), "range must be above 0");
    INVALID(PROBE(.range = 1, .std = {0.5f}), "std must be above 0");
    INVALID(PROBE(.range = 1, .reserved = 1), "`reserved`");
    INVALID(from_memory("pick.onnx", OPTIONS(flow_model, .range = 1), &model), "two frames");
    INVALID(anywarp_flow_model_from_memory(NULL, 9, NULL, &model), "`data` is NULL");
    INVALID(anywarp_flow_model_from_memory("", SIZE_MAX, NULL, &model), "cannot have a length");
    CHECK(anywarp_flow_model_from_memory("", 0, NULL, &model) == ANYWARP_FORMAT);
    CHECK(anywarp_flow_model_from_memory("raft-small.pth", 14, NULL, &model) == ANYWARP_FORMAT);
}

static void checkpoint(const char *path) {
    anywarp_flow_model *model;
    OK(anywarp_flow_model_open(path, &model));
    estimate(model, OPTIONS(flow, .iterations = 1), want);
    OK(from_memory(path, OPTIONS(flow_model, .range = 0), &model));
    estimate(model, OPTIONS(flow, .iterations = 1), motion);
    CHECK(motion[2 * CENTRE] != 0 && !memcmp(motion, want, sizeof want));
    INVALID(from_memory(path, OPTIONS(flow_model, .range = 255), &model), "ONNX");

    size_t length;
    void *data = read_file(path, &length);
    CHECK(anywarp_flow_model_from_memory(data, length / 2, NULL, &model) == ANYWARP_FORMAT);
    free(data);
}

// The first element of the 401st power of a matrix whose own is -1, and the rest 0.
static anywarp_status power(const anywarp_model *model, size_t side, float *first) {
    float *matrix = calloc(side * side, sizeof *matrix);
    matrix[0] = -1;
    anywarp_tensor tensor = {matrix, side * side, SHAPE(side, side), ANYWARP_F32};
    anywarp_array *output;
    const anywarp_status status = anywarp_model_run(model, (const char *[]){"x1"}, &tensor, 1, &output, 1);
    *first = !status && !anywarp_array_view(output, &tensor) ? *(const float *)tensor.data : NAN;
    anywarp_array_free(output);
    free(matrix);
    return status;
}

static anywarp_cancel_token *token;

static void on_signal(int number) {
    (void)number;
    anywarp_cancel(token);
}

static void *long_job(void *model) {
    float first;
    const int was_cancelled = !anywarp_set_cancel_token(token) && power(model, 1024, &first) == ANYWARP_CANCELLED;
    return was_cancelled && anywarp_last_error()[0] ? model : NULL;
}

static void cancelling(void) {
    size_t length;
    void *data = read_file("power.onnx", &length);
    anywarp_model *model;
    CHECK(anywarp_model_from_memory(device, data, length / 2, NULL, &model) == ANYWARP_FORMAT && !model);
    INVALID(anywarp_model_from_memory(device, NULL, length, NULL, &model), "`data` is NULL");
    OK(anywarp_model_from_memory(device, data, length, NULL, &model));
    free(memset(data, 0xff, length));

    // Before the call, while it plans, and while it computes. The last is by a signal.
    float first;
    signal(SIGUSR1, on_signal);
    for (int round = 0; round < 4; round++) {
        pthread_t worker;
        void *result;
        OK(anywarp_cancel_token_new(&token));
        CHECK(!pthread_create(&worker, NULL, long_job, model));
        nanosleep(&(struct timespec){0, (long[]){0, 10, 300, 900}[round] * 1000000}, NULL);
        if (round < 3) {
            anywarp_cancel(token);
        } else {
            pthread_kill(worker, SIGUSR1);
        }
        CHECK(!pthread_join(worker, &result) && result == model);
        // This thread watches no token.
        CHECK(!power(model, 2, &first) && first == -1);
        anywarp_cancel_token_free(token);
    }
    anywarp_model_free(model);

    const anywarp_image a = draw(0, ANYWARP_RGB8, 255), b = draw(1, ANYWARP_RGB8, 255);
    anywarp_flow *flow = estimator(NULL, NULL), *other;
    anywarp_array *output;
    OK(anywarp_cancel_token_new(&token));
    OK(anywarp_set_cancel_token(token));
    OK(anywarp_flow_estimate(flow, &a, &b, want, LENGTH));
    anywarp_cancel(token);
    anywarp_cancel_token_free(token);
    motion[0] = 77;
    CHECK(anywarp_flow_estimate(flow, &a, &b, motion, LENGTH) == ANYWARP_CANCELLED && motion[0] == 77);
    CHECK(anywarp_flow_new(device, NULL, W, H, NULL, &other) == ANYWARP_CANCELLED && !other);
    CHECK(anywarp_channelnorm(device, TENSOR(SHAPE(1, 1, 1, 1), 3), &output) == ANYWARP_CANCELLED && !output);
    OK(anywarp_set_cancel_token(NULL));
    CHECK(!anywarp_flow_estimate(flow, &a, &b, motion, LENGTH) && !memcmp(motion, want, sizeof want));
    anywarp_flow_free(flow);

    INVALID(anywarp_cancel_token_new(NULL), "`token` is NULL");
    anywarp_cancel(NULL), anywarp_cancel_token_free(NULL);
}

int main(int argc, char **argv) {
    if (argc < 2 || anywarp_device_open(OPTIONS(device, .backend = argv[1], .cache_dir = "", .threads = 2), &device)) {
        fprintf(stderr, "usage: embedding BACKEND [RAFT_CHECKPOINT]\n%s\n", anywarp_last_error());
        return 2;
    }
    pixels();
    masks();
    onnx_flow();
    cancelling();
    if (argc > 2) {
        checkpoint(argv[2]);
    } else {
        puts("NOT TESTED: a checkpoint from memory");
    }
    anywarp_device_free(device);
    return finish(argv[1]);
}
