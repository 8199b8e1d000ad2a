// Optical flow between two frames in memory, as a camera or a screen capture would leave them. It is both C and C++.
//
//   cc flow.c $(pkg-config --cflags --libs anywarp) -o flow
//   ./flow [OUT.png [BACKEND [WEIGHTS]]]

#include <anywarp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH = 160, HEIGHT = 120, STRIDE = 4 * WIDTH + 64, RIGHT = 3, DOWN = 2 };

static uint8_t pixels[2][HEIGHT * STRIDE];
static float motion[2 * WIDTH * HEIGHT];

// Tiles of scattered colours, moved by so many pixels.
static anywarp_image draw(uint8_t *rows, unsigned right, unsigned down) {
    for (unsigned y = 0; y < HEIGHT; y++) {
        for (unsigned x = 0; x < WIDTH; x++) {
            uint32_t tile = (x + 60 - right) / 6 * 73856093u ^ (y + 60 - down) / 6 * 19349663u;
            uint32_t colour = tile * 2654435761u;
            memcpy(rows + y * STRIDE + 4 * x, &colour, 4);
        }
    }
    anywarp_image image = {rows, HEIGHT * STRIDE, WIDTH, HEIGHT, STRIDE, ANYWARP_BGRA8};
    return image;
}

static void warn(const char *message, void *stream) {
    fprintf((FILE *)stream, "warning: %s\n", message);
}

int main(int argc, char **argv) {
    const anywarp_image first = draw(pixels[0], 0, 0), second = draw(pixels[1], RIGHT, DOWN);
    const size_t length = sizeof motion / sizeof *motion;

    anywarp_device_options options;
    memset(&options, 0, sizeof options);
    options.struct_size = sizeof options;
    options.backend = argc > 2 ? argv[2] : NULL;
    anywarp_device_info info;
    info.struct_size = sizeof info;

    anywarp_device *device = NULL;
    anywarp_flow_model *model = NULL; // The built-in estimator, unless weights are given.
    anywarp_flow *flow = NULL;
    anywarp_set_warning_handler(warn, stderr);
    const int failed = anywarp_device_open(&options, &device)
        || (argc > 3 && anywarp_flow_model_open(argv[3], &model))
        || anywarp_flow_new(device, model, WIDTH, HEIGHT, NULL, &flow)
        || anywarp_flow_estimate(flow, &first, &second, motion, length)
        || anywarp_flow_describe(flow, &info)
        || (argc > 1 && anywarp_motion_save(motion, length, WIDTH, HEIGHT, argv[1]));

    if (failed) {
        fprintf(stderr, "error: %s\n", anywarp_last_error());
    } else {
        const float *centre = motion + 2 * (HEIGHT / 2 * WIDTH + WIDTH / 2);
        printf("%s (%s): the centre moved %.1f right and %.1f down\n", info.name, info.backend, centre[0], centre[1]);
    }
    anywarp_flow_free(flow);
    anywarp_flow_model_free(model);
    anywarp_device_free(device);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
