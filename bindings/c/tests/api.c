// The C API as its callers use and misuse it: api BACKEND MODEL.onnx, with pick.onnx of models.py.

#include "check.h"

#define GIVES(call, want) CHECK((call) == ANYWARP_OK && is(out, want))

// It frees the array.
static int is(anywarp_array *array, const anywarp_tensor *want) {
    anywarp_tensor got;
    int same = !anywarp_array_view(array, &got) && got.dtype == ANYWARP_F32 && got.rank == want->rank
        && got.length == want->length && !memcmp(got.shape, want->shape, got.rank * sizeof(size_t));
    for (size_t i = 0; same && i < got.length; i++) {
        same = fabsf(((const float *)got.data)[i] - ((const float *)want->data)[i]) < 1e-4f;
    }
    anywarp_array_free(array);
    return same;
}

static void devices(void) {
    anywarp_device_list *list;
    anywarp_device_info info = {.struct_size = sizeof info};
    size_t count, cpus = 0;
    OK(anywarp_device_list_new(&count, &list));
    for (size_t i = 0; i < count; i++) {
        OK(anywarp_device_list_get(list, i, &info));
        cpus += !strcmp(info.kind, "cpu") && !strcmp(info.backend, "cpu") && info.name[0];
    }
    CHECK(cpus == 1);
    INVALID(anywarp_device_list_get(list, count, &info), "`index`");
    INVALID(anywarp_device_list_get(list, 0, NULL), "`info` is NULL");
    INVALID(anywarp_device_list_get(NULL, 0, &info), "`list` is NULL");
    anywarp_device_list_free(list);
    INVALID(anywarp_device_list_new(NULL, &list), "`count` is NULL");

    anywarp_device *device = (anywarp_device *)&info;
    INVALID(anywarp_device_open(OPTIONS(device, .backend = "tpu"), &device), "choose one of");
    CHECK(device == NULL);
    INVALID(anywarp_device_open(OPTIONS(device, .backend = "\xff"), &device), "UTF-8");
    FAILS(anywarp_device_open(OPTIONS(device, .device = "abacus"), &device), ANYWARP_DEVICE, "abacus");
    INVALID(anywarp_device_open(&(anywarp_device_options){0}, &device), "struct_size of 0");
    INVALID(anywarp_device_open(NULL, NULL), "`device` is NULL");

    // The structs of a later version.
    struct { anywarp_device_options known; size_t added; } options = {{.struct_size = sizeof options, .max_memory = 1000}, 1};
    struct { anywarp_device_info known; size_t added; } more = {{.struct_size = sizeof more}, 1};
    FAILS(anywarp_device_open(&options.known, &device), ANYWARP_UNSUPPORTED, "this version");
    options.added = 0;
    OK(anywarp_device_open(&options.known, &device));
    OK(anywarp_device_describe(device, &more.known));
    CHECK(more.added == 0 && more.known.name[0]);
    anywarp_flow *flow;
    FAILS(anywarp_flow_new(device, NULL, 64, 64, NULL, &flow), ANYWARP_OUT_OF_MEMORY, "1000 bytes");
    anywarp_device_free(device);
}

static void operators(const anywarp_device *d) {
    anywarp_array *out;
    const anywarp_tensor *row = TENSOR(SHAPE(1, 1, 1, 2), 2, 3), *square = TENSOR(SHAPE(1, 1, 2, 2), 1, 2, 3, 4);
    const anywarp_tensor *half = TENSOR(SHAPE(1, 2, 1, 2), 0.25f, 0, 0, 0), *right = TENSOR(SHAPE(1, 2, 1, 2), 0, 0, 0.5f, 0.5f);
    GIVES(anywarp_correlation(d, row, row, OPTIONS(correlation, .max_displacement = 1, .pad_size = 1), &out),
          TENSOR(SHAPE(1, 9, 1, 2), 0, 0, 0, 0, 0, 0, 0, 6, 4, 9, 6, 0, 0, 0, 0, 0, 0, 0));
    GIVES(anywarp_spatial_correlation(d, row, row, OPTIONS(spatial_correlation, .patch_size = {1, 3}), &out),
          TENSOR(SHAPE(1, 1, 3, 1, 2), 0, 6, 4, 9, 6, 0));
    GIVES(anywarp_resample2d(d, row, half, NULL, &out), TENSOR(SHAPE(1, 1, 1, 2), 2.25f, 3));
    GIVES(anywarp_resample2d(d, row, half, OPTIONS(resample2d, .mode = ANYWARP_NEAREST), &out), row);
    GIVES(anywarp_channelnorm(d, TENSOR(SHAPE(1, 2, 1, 1), 3, 4), &out), TENSOR(SHAPE(1, 1, 1, 1), 5));
    GIVES(anywarp_deform_conv(d, row, right, row, TENSOR(SHAPE(1, 1, 1, 1), 2), TENSOR(SHAPE(1), 1), NULL, &out),
          TENSOR(SHAPE(1, 1, 1, 2), 11, 10));
    GIVES(anywarp_deform_sample(d, square, TENSOR(SHAPE(1, 2, 2, 1), 0, 0, 0.5f, 0.5f), NULL, 1, 1, OPTIONS(deform, .stride = {1, 2}), &out),
          TENSOR(SHAPE(1, 1, 2, 1), 1.5f, 3.5f));
    GIVES(anywarp_grid_sample(d, square, TENSOR(SHAPE(1, 1, 2, 2), 0.5f, 0, 9, -1),
                              OPTIONS(grid_sample, .padding_mode = ANYWARP_PAD_BORDER, .align_corners = 1), &out),
          TENSOR(SHAPE(1, 1, 1, 2), 2.75f, 2));
    GIVES(anywarp_roi_align(d, square, TENSOR(SHAPE(1, 5), 0, 0, 0, 2, 2), OPTIONS(roi_align, .output_size = {2, 1}, .aligned = 1), &out),
          TENSOR(SHAPE(1, 1, 2, 1), 1.5f, 3.5f));
    GIVES(anywarp_ms_deform_attn(d, TENSOR(SHAPE(1, 2, 1, 1), 10, 20), (size_t[]){1, 2}, 1, TENSOR(SHAPE(1, 1, 1, 1, 1, 2), 0.5f, 0.5f),
                                 TENSOR(SHAPE(1, 1, 1, 1, 1), 2), &out),
          TENSOR(SHAPE(1, 1, 1), 30));

#define APPLY(name, parameters, ...) \
    anywarp_apply(d, name, parameters, (const anywarp_tensor *[]){__VA_ARGS__}, COUNT(const anywarp_tensor *, __VA_ARGS__), &out, 1)
    GIVES(APPLY("resample2d", NULL, row, half), TENSOR(SHAPE(1, 1, 1, 2), 2.25f, 3));
    GIVES(APPLY("roi_align", "{\"output_size\": [2, 1], \"aligned\": true}", square, TENSOR(SHAPE(1, 5), 0, 0, 0, 2, 2)),
          TENSOR(SHAPE(1, 1, 2, 1), 1.5f, 3.5f));
    GIVES(APPLY("deform_conv", "{}", row, right, NULL, TENSOR(SHAPE(1, 1, 1, 1), 2), TENSOR(SHAPE(1), 1)), TENSOR(SHAPE(1, 1, 1, 2), 6, 4));
    GIVES(APPLY("softsplat", NULL, row, half, NULL), TENSOR(SHAPE(1, 1, 1, 2), 1.5f, 3.5f));
    GIVES(APPLY("upfirdn2d", "{\"pad_before\": [-1, 0]}", square, TENSOR(SHAPE(1, 2), 1, 2)), TENSOR(SHAPE(1, 1, 1, 1), 10));
    FAILS(APPLY("blur", NULL, row), ANYWARP_UNSUPPORTED, "\"blur\"");
    CHECK(out == NULL);
    INVALID(APPLY(NULL, NULL, row), "`name` is NULL");
    INVALID(APPLY("resample2d", "bilinear=0", row, half), "JSON");
    INVALID(APPLY("resample2d", "{\"bilnear\": false}", row, half), "no parameter \"bilnear\"");
    INVALID(APPLY("resample2d", NULL, row), "a length of 2");
    INVALID(APPLY("resample2d", NULL, row, NULL), "`flow` is NULL");
    INVALID(APPLY("correlation", NULL, row, row), "max_displacement must be given");
    INVALID(anywarp_apply(d, "channelnorm", NULL, &row, 1, &out, 0), "a length of 1");

    INVALID(anywarp_channelnorm(NULL, row, &out), "`device` is NULL");
    CHECK(out == NULL);
    INVALID(anywarp_channelnorm(d, NULL, &out), "`input` is NULL");
    INVALID(anywarp_channelnorm(d, row, NULL), "`output` is NULL");
    INVALID(anywarp_channelnorm(d, TENSOR(SHAPE(1, 1, 1, 3), 1, 2), &out), "a length of 2");
    INVALID(anywarp_channelnorm(d, TENSOR(SHAPE(SIZE_MAX, 1, 1, 2), 1, 2), &out), "a length of 2");
    INVALID(anywarp_channelnorm(d, &(anywarp_tensor){NULL, 2, row->shape, 4, ANYWARP_F32}, &out), "`input.data` is NULL");
    INVALID(anywarp_channelnorm(d, &(anywarp_tensor){row->data, 2, NULL, 4, ANYWARP_F32}, &out), "`input.shape` is NULL");
    INVALID(anywarp_channelnorm(d, &(anywarp_tensor){row->data, 2, row->shape, SIZE_MAX, ANYWARP_F32}, &out), "rank");
    INVALID(anywarp_channelnorm(d, &(anywarp_tensor){row->data, 2, row->shape, 4, ANYWARP_I64}, &out), "ANYWARP_F32");
    INVALID(anywarp_channelnorm(d, &(anywarp_tensor){(const char *)square->data + 1, 2, row->shape, 4, ANYWARP_F32}, &out), "aligned");
    INVALID(anywarp_correlation(d, row, square, NULL, &out), "correlation");
    INVALID(anywarp_resample2d(d, row, half, OPTIONS(resample2d, .mode = ANYWARP_BICUBIC), &out), "`mode` is 2");
    INVALID(anywarp_array_view(NULL, &(anywarp_tensor){0}), "`array` is NULL");
}

enum { W = 33, H = 24, LENGTH = 2 * W * H };

// The same grey picture in each format, with noise in the alpha and the padding.
static anywarp_image draw(uint8_t *rows, anywarp_pixel_format format, int right) {
    const size_t bytes = format == ANYWARP_GREY8 ? 1 : format < ANYWARP_RGBA8 ? 3 : 4, stride = W * bytes + 5;
    for (size_t i = 0; i < H * stride; i++) {
        const size_t x = i % stride / bytes, y = i / stride;
        const int is_colour = x < W && i % stride % bytes < 3;
        rows[i] = is_colour ? (uint8_t)(128 + 60 * sin(0.5 * ((double)x - right)) + 60 * sin(0.4 * (double)y)) : (uint8_t)(i * 97);
    }
    return (anywarp_image){rows, H * stride - 5, W, H, stride, format};
}

static void flow(anywarp_device *device) {
    static uint8_t rows[2][H * (4 * W + 5)], rgb[3 * W * H];
    static float motion[LENGTH], want[LENGTH];
    anywarp_flow *flow;
    anywarp_flow_model *model;
    FAILS(anywarp_flow_model_open("/no/such.pth", &model), ANYWARP_IO, "such.pth");
    FAILS(anywarp_flow_model_open(__FILE__, &model), ANYWARP_FORMAT, "api.c");
    INVALID(anywarp_flow_model_open(NULL, &model), "`path` is NULL");
    INVALID(anywarp_flow_new(device, NULL, 0, H, NULL, &flow), "no pixels");
    INVALID(anywarp_flow_new(device, NULL, SIZE_MAX, SIZE_MAX, NULL, &flow), "too large");
    INVALID(anywarp_flow_new(device, NULL, W, H, OPTIONS(flow, .scale = 2), &flow), "scale");
    INVALID(anywarp_flow_new(device, NULL, W, H, OPTIONS(flow, .iterations = 2), &flow), "RAFT");
    INVALID(anywarp_flow_new(device, NULL, W, H, OPTIONS(flow, .precision = -1), &flow), "precision");
    // What lies beyond the first version's fields is not read from a program that was built with that version.
    const anywarp_flow_options first_version = {.struct_size = sizeof(size_t) + 16, .precision = -1};
    OK(anywarp_flow_new(device, NULL, W, H, &first_version, &flow));
    anywarp_device_free(device);

    anywarp_image a, b;
    for (anywarp_pixel_format format = ANYWARP_RGB8; format <= ANYWARP_GREY8; format++) {
        a = draw(rows[0], format, 0), b = draw(rows[1], format, 2);
        OK(anywarp_flow_estimate(flow, &a, &b, format == ANYWARP_RGB8 ? want : motion, LENGTH));
        CHECK(format == ANYWARP_RGB8 ? fabsf(want[2 * (12 * W + 16)] - 2) < 0.1f : !memcmp(motion, want, sizeof want));
    }
    OK(anywarp_motion_paint(motion, LENGTH, W, H, rgb, sizeof rgb));
    CHECK(rgb[3 * (12 * W + 16)] == 255 && rgb[3 * (12 * W + 16) + 1] < 128);

    INVALID(anywarp_motion_paint(motion, LENGTH, W, H, rgb, 7), "`rgb` must have");
    INVALID(anywarp_motion_paint(motion, LENGTH, W, H + 1, rgb, sizeof rgb), "not twice");
    FAILS(anywarp_motion_save(motion, LENGTH, W, H, "/no/such.flo"), ANYWARP_IO, "/no");
    INVALID(anywarp_flow_estimate(flow, &a, &b, motion, LENGTH - 1), "`motion` must have");
    INVALID(anywarp_flow_estimate(flow, &a, &b, NULL, LENGTH), "`motion` is NULL");
    INVALID(anywarp_flow_estimate(flow, &a, NULL, motion, LENGTH), "`second` is NULL");
    INVALID(anywarp_flow_estimate(NULL, &a, &b, motion, LENGTH), "`flow` is NULL");
#define WITH(field, value, words) b = a, b.field = value, INVALID(anywarp_flow_estimate(flow, &a, &b, motion, LENGTH), words)
    WITH(data, NULL, "`second.data` is NULL");
    WITH(length, a.length - 1, "but there are");
    WITH(length, SIZE_MAX, "cannot have a length");
    WITH(stride, W - 1, "the stride is");
    WITH(stride, SIZE_MAX, "but there are");
    WITH(width, W - 1, "this estimator is for");
    WITH(format, -1, "`second.format`");
    anywarp_flow_free(flow);
}

static void models(const anywarp_device *device, const char *path) {
    anywarp_model *model;
    FAILS(anywarp_model_open(device, __FILE__, &model), ANYWARP_FORMAT, "api.c");
    INVALID(anywarp_model_open_with(device, path, OPTIONS(model, .precision = 7), &model), "precision");
    OK(anywarp_model_open_with(device, path, OPTIONS(model, .precision = ANYWARP_PRECISION_F16), &model));
    anywarp_model_free(model);
    OK(anywarp_model_open(device, path, &model));
    const char *const *names;
    size_t count;
    OK(anywarp_model_outputs(model, &names, &count));
    CHECK(count == 3 && !strcmp(names[2], "is_large"));
    OK(anywarp_model_inputs(model, &names, &count));
    CHECK(count == 3 && !strcmp(names[0], "values"));

    int64_t indices[] = {2, 0};
    const anywarp_tensor inputs[] = {
        *TENSOR(SHAPE(3), 10, 20, 30), {indices, 2, SHAPE(2), ANYWARP_I64}, {(uint8_t[]){7, 0}, 2, SHAPE(2), ANYWARP_BOOL}};
    anywarp_array *outputs[3];
    anywarp_tensor view;
    CHECK(!anywarp_model_run(model, names, inputs, 3, outputs, 3) && is(outputs[0], TENSOR(SHAPE(2), 30, -10)));
    CHECK(!anywarp_array_view(outputs[1], &view) && view.dtype == ANYWARP_I64 && *(const int64_t *)view.data == 2);
    CHECK(!anywarp_array_view(outputs[2], &view) && view.dtype == ANYWARP_BOOL && !memcmp(view.data, "\1\0", 2));
    anywarp_array_free(outputs[1]);
    anywarp_array_free(outputs[2]);

    INVALID(anywarp_model_run(model, names, inputs, 2, outputs, 3), "is missing");
    CHECK(!outputs[0] && !outputs[2]);
    INVALID(anywarp_model_run(model, names, inputs, 3, outputs, 2), "a length of 3");
    INVALID(anywarp_model_run(model, NULL, inputs, 3, outputs, 3), "`names` is NULL");
    INVALID(anywarp_model_run(model, (const char *[]){NULL}, inputs, 1, outputs, 3), "`names[i]` is NULL");
    indices[0] = 5;
    INVALID(anywarp_model_run(model, names, inputs, 3, outputs, 3), "5 is outside");
    anywarp_model_free(model);
}

int main(int argc, char **argv) {
    anywarp_device *device;
    if (argc != 3 || anywarp_device_open(OPTIONS(device, .backend = argv[1], .cache_dir = "", .threads = 2), &device)) {
        fprintf(stderr, "usage: api BACKEND MODEL.onnx\n%s\n", anywarp_last_error());
        return 2;
    }
    devices();
    operators(device);
    models(device, argv[2]);
    flow(device);
    anywarp_array_free(NULL), anywarp_device_free(NULL), anywarp_flow_free(NULL), anywarp_model_free(NULL);
    return finish(argv[1]);
}
