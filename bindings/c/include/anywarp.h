// anywarp: optical flow, warping and deformable operators, and ONNX models, on any GPU or CPU.
// MIT OR Apache-2.0. This file is generated from src/ by `bindings/c/test --write-header`.
//
// - A function that can fail returns ANYWARP_OK or another status, and anywarp_last_error() then says why.
// - A handle is given through the last argument, which is set to NULL on failure. Free it with its own function,
//   which accepts NULL. Handles may be freed in any order, and used by any number of threads at once.
// - Set a struct with a `struct_size` to zero, and then that field to its sizeof. Zero is each field's default, and
//   later versions add fields only at the end. NULL in place of such options means all the defaults.
// - Pointers must be NULL or valid for the lengths that are given. Text is UTF-8. No argument is kept after a call.

#ifndef ANYWARP_H
#define ANYWARP_H

#include <stddef.h>
#include <stdint.h>

// For `window`: where a kernel larger than 1 lies.
#define ANYWARP_WINDOW_NVIDIA 0

#define ANYWARP_WINDOW_CAFFE 1

// For the `mode` of a warp.
#define ANYWARP_BILINEAR 0

#define ANYWARP_NEAREST 1

#define ANYWARP_BICUBIC 2

// For `padding_mode`.
#define ANYWARP_PAD_ZEROS 0

#define ANYWARP_PAD_BORDER 1

#define ANYWARP_PAD_REFLECTION 2

// For the `mode` of RoIAlign.
#define ANYWARP_POOL_AVERAGE 0

#define ANYWARP_POOL_MAX 1

// A result, which owns its values.
typedef struct anywarp_array anywarp_array;

// A flag that one thread raises to stop the calls of others. It cannot be lowered, so make one for each job.
typedef struct anywarp_cancel_token anywarp_cancel_token;

// Where work runs. Open one and keep it, since it caches compiled kernels and working memory.
typedef struct anywarp_device anywarp_device;

// The devices of this machine.
typedef struct anywarp_device_list anywarp_device_list;

// An estimator for frames of one size, on one device.
typedef struct anywarp_flow anywarp_flow;

// A trained network. The estimators that are made from it share its weights.
typedef struct anywarp_flow_model anywarp_flow_model;

// An ONNX model on a device. The first run with each set of shapes makes a plan for them.
typedef struct anywarp_model anywarp_model;

// ANYWARP_OK, or the kind of a failure. Later versions may add kinds.
typedef int32_t anywarp_status;

// Set its `struct_size`, and anywarp fills in the rest.
typedef struct anywarp_device_info {
    size_t struct_size;
    char name[256];
    // The driver and its version or, for the CPU, the instruction set.
    char driver[256];
    // As in the options, but never "auto" or "wgpu".
    char backend[16];
    // "discrete", "integrated", "other", "cpu" or "software".
    char kind[16];
} anywarp_device_info;

typedef struct anywarp_device_options {
    size_t struct_size;
    // "cpu", "wgpu", "vulkan", "metal", "dx12", "gl" or "cuda". The default, "auto", takes the best GPU that passes a
    // self-check, and moves on to the next, or to the CPU, if that fails. Any other fails instead.
    const char *backend;
    // An index in the list of devices, or a part of a name.
    const char *device;
    // Where the results of tuning are kept, or "" for nowhere. The default is in the user's cache folder.
    const char *cache_dir;
    // For the CPU. The default is one for each physical core.
    size_t threads;
    // The most bytes that one job may allocate. The default is three quarters of the machine's memory.
    size_t max_memory;
} anywarp_device_options;

// How a network's weights and activations are stored on a GPU. A device without f16 logs a warning and computes in f32.
typedef int32_t anywarp_precision;

typedef struct anywarp_flow_options {
    size_t struct_size;
    // A recurrent network's updates, such as RAFT's, up to 256. The default is that of the checkpoint's origin.
    uint32_t iterations;
    // Computes on frames shrunk by this factor, at most 1, which is the default. The flow keeps the frames' size.
    float scale;
    // Unless 0, finds the fastest kernels first, if the device's cache does not have them.
    int32_t tune;
    // It must be 0.
    int32_t reserved;
    anywarp_precision precision;
    // Unless 0, anywarp_flow_estimate_both finds the two directions in one run, which shares the frames' features.
    int32_t both;
} anywarp_flow_options;

// The samples of one pixel, in the order in which they lie in memory, each in the machine's byte order. Alpha is never read.
typedef int32_t anywarp_pixel_format;

// A view of a picture, in rows from the top.
typedef struct anywarp_image {
    // Cast wider samples to this type. They need no alignment.
    const uint8_t *data;
    // The bytes at `data`. The last row needs no padding.
    size_t length;
    size_t width;
    size_t height;
    // The bytes from one row's start to the next's.
    size_t stride;
    anywarp_pixel_format format;
} anywarp_image;

// What an ONNX file does not say about its flow network. A checkpoint takes none of these.
typedef struct anywarp_flow_model_options {
    size_t struct_size;
    // The value that the network expects for white, usually 1 or 255. An ONNX model needs it, whatever the frames' format.
    float range;
    // Subtracted from each of the network's channels, after scaling to the range.
    float mean[3];
    // Then each channel is divided by this. Three zeros mean three ones.
    float std[3];
    // Unless 0, the network takes blue first, whatever the frames' format.
    int32_t bgr;
    // The motion that a 1 in the output means, in pixels of the network's input. The default is 1.
    float unit;
    // It must be 0.
    int32_t reserved;
    // The name of the output that is the flow, if several could be.
    const char *output;
} anywarp_flow_model_options;

typedef struct anywarp_model_options {
    size_t struct_size;
    anywarp_precision precision;
    // It must be 0.
    int32_t reserved;
} anywarp_model_options;

// The type of a tensor's values.
typedef int32_t anywarp_type;

// A view of row-major values. Images are [batch, channels, height, width].
typedef struct anywarp_tensor {
    const void *data;
    // The number of values, which must be the product of the shape.
    size_t length;
    const size_t *shape;
    size_t rank;
    anywarp_type dtype;
} anywarp_tensor;

typedef struct anywarp_correlation_options {
    size_t struct_size;
    uint32_t max_displacement;
    // It is 0 by default, as in the original. Set it to `max_displacement` for an output of the inputs' size.
    uint32_t pad_size;
    // This and the strides are 1 by default.
    uint32_t kernel_size;
    uint32_t stride1;
    uint32_t stride2;
    int32_t window;
} anywarp_correlation_options;

// Each pair is vertical, then horizontal. All but `padding` are 1 by default.
typedef struct anywarp_spatial_correlation_options {
    size_t struct_size;
    uint32_t patch_size[2];
    uint32_t kernel_size[2];
    uint32_t stride[2];
    uint32_t padding[2];
    uint32_t dilation[2];
    uint32_t dilation_patch[2];
} anywarp_spatial_correlation_options;

typedef struct anywarp_resample2d_options {
    size_t struct_size;
    // ANYWARP_BILINEAR or ANYWARP_NEAREST.
    int32_t mode;
    // It must be 0.
    int32_t reserved;
} anywarp_resample2d_options;

// Each pair is vertical, then horizontal. All but `padding` are 1 by default.
typedef struct anywarp_deform_options {
    size_t struct_size;
    uint32_t stride[2];
    uint32_t padding[2];
    uint32_t dilation[2];
} anywarp_deform_options;

typedef struct anywarp_grid_sample_options {
    size_t struct_size;
    int32_t mode;
    int32_t padding_mode;
    int32_t align_corners;
    // It must be 0.
    int32_t reserved;
} anywarp_grid_sample_options;

typedef struct anywarp_roi_align_options {
    size_t struct_size;
    // Bins down and across. These and the scale are 1 by default.
    uint32_t output_size[2];
    float spatial_scale;
    // Samples along each side of a bin. The default follows from the box's size.
    uint32_t sampling_ratio;
    int32_t aligned;
    int32_t mode;
} anywarp_roi_align_options;

// It may be called on any thread, and must not call anywarp or throw.
typedef void (*anywarp_warning_handler)(const char *message, void *context);

#define ANYWARP_PRECISION_F32 0

#define ANYWARP_PRECISION_F16 1

#define ANYWARP_RGB8 0

#define ANYWARP_BGR8 1

#define ANYWARP_RGBA8 2

#define ANYWARP_BGRA8 3

#define ANYWARP_GREY8 4

// uint16_t. The samples may use only the low bits, as those of a 10-bit or 12-bit camera do.
#define ANYWARP_RGB16 5

#define ANYWARP_BGR16 6

#define ANYWARP_RGBA16 7

#define ANYWARP_BGRA16 8

#define ANYWARP_GREY16 9

// IEEE half floats, in any unit that the two frames share.
#define ANYWARP_RGB16F 10

#define ANYWARP_BGR16F 11

#define ANYWARP_RGBA16F 12

#define ANYWARP_BGRA16F 13

#define ANYWARP_GREY16F 14

// The same for floats.
#define ANYWARP_RGB32F 15

#define ANYWARP_BGR32F 16

#define ANYWARP_RGBA32F 17

#define ANYWARP_BGRA32F 18

#define ANYWARP_GREY32F 19

// Combine it with a format, as in ANYWARP_RGBA16F | ANYWARP_LINEAR, if the samples are linear light, as a renderer's are.
#define ANYWARP_LINEAR 256

#define ANYWARP_OK 0

// A null pointer, or a size, shape, name or option that makes no sense.
#define ANYWARP_INVALID_INPUT 1

// A file could not be opened, read or written.
#define ANYWARP_IO 2

// A file is damaged, or not in a supported format.
#define ANYWARP_FORMAT 3

// The job needs more memory than there is, or than its budget allows.
#define ANYWARP_OUT_OF_MEMORY 4

// The job is valid, but beyond this device or this version.
#define ANYWARP_UNSUPPORTED 5

// A device is missing, was lost, or misbehaved.
#define ANYWARP_DEVICE 6

// A bug in anywarp.
#define ANYWARP_INTERNAL 7

// The calling thread's token was cancelled.
#define ANYWARP_CANCELLED 8

#define ANYWARP_F32 0

// For models only.
#define ANYWARP_I64 1

// One byte each, where any but 0 is true. For models only.
#define ANYWARP_BOOL 2

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

anywarp_status anywarp_cancel_token_new(struct anywarp_cancel_token **token);

// Makes this thread's later calls watch `token`, or none if it is NULL, as at first. Once the token is cancelled, a call
// that plans or computes returns ANYWARP_CANCELLED, whether it began before or after. Its handles stay usable.
anywarp_status anywarp_set_cancel_token(const struct anywarp_cancel_token *token);

// Cancels the token, and does not wait for the calls to stop. Any thread may call it, and so may a signal handler. It
// accepts NULL.
void anywarp_cancel(const struct anywarp_cancel_token *token);

// A thread that watches the token goes on doing so, until it sets another.
void anywarp_cancel_token_free(struct anywarp_cancel_token *token);

// Lists the devices, in order of preference: GPUs, the CPU, then software drivers.
anywarp_status anywarp_device_list_new(size_t *count, struct anywarp_device_list **list);

anywarp_status anywarp_device_list_get(const struct anywarp_device_list *list,
                                       size_t index,
                                       struct anywarp_device_info *info);

void anywarp_device_list_free(struct anywarp_device_list *list);

// No ANYWARP_ variable is read.
anywarp_status anywarp_device_open(const struct anywarp_device_options *options,
                                   struct anywarp_device **device);

// The device that large jobs go to.
anywarp_status anywarp_device_describe(const struct anywarp_device *device, struct anywarp_device_info *info);

void anywarp_device_free(struct anywarp_device *device);

// Compiles kernels and plans memory, so keep it while the size stays the same. A `model` of NULL is the built-in
// estimator, which needs no weights.
anywarp_status anywarp_flow_new(const struct anywarp_device *device,
                                const struct anywarp_flow_model *model,
                                size_t width,
                                size_t height,
                                const struct anywarp_flow_options *options,
                                struct anywarp_flow **flow);

// Writes where each pixel of `first` has moved to in `second`, as [height][width][2] floats: x to the right and y down, in
// pixels. `length` counts those floats.
anywarp_status anywarp_flow_estimate(const struct anywarp_flow *flow,
                                     const struct anywarp_image *first,
                                     const struct anywarp_image *second,
                                     float *motion,
                                     size_t length);

// The same, and also writes the motion from `second` to `first`. `length` is that of each.
anywarp_status anywarp_flow_estimate_both(const struct anywarp_flow *flow,
                                          const struct anywarp_image *first,
                                          const struct anywarp_image *second,
                                          float *forward,
                                          float *backward,
                                          size_t length);

// The device that it computes on. Under "auto", that changes if the device fails.
anywarp_status anywarp_flow_describe(const struct anywarp_flow *flow, struct anywarp_device_info *info);

void anywarp_flow_free(struct anywarp_flow *flow);

// Opens a PyTorch or safetensors checkpoint of one of the networks in docs/models.md. Nothing in the file is executed, and
// nothing is downloaded.
anywarp_status anywarp_flow_model_open(const char *path,
                                       struct anywarp_flow_model **model);

// The same, or with options, any flow network as ONNX.
anywarp_status anywarp_flow_model_open_with(const char *path,
                                            const struct anywarp_flow_model_options *options,
                                            struct anywarp_flow_model **model);

// The same from a file's bytes, which it copies. An ONNX model must hold all its weights.
anywarp_status anywarp_flow_model_from_memory(const void *data,
                                              size_t length,
                                              const struct anywarp_flow_model_options *options,
                                              struct anywarp_flow_model **model);

void anywarp_flow_model_free(struct anywarp_flow_model *model);

// It fails with a list of all the nodes that cannot be run.
anywarp_status anywarp_model_open(const struct anywarp_device *device,
                                  const char *path,
                                  struct anywarp_model **model);

// The same, with options.
anywarp_status anywarp_model_open_with(const struct anywarp_device *device,
                                       const char *path,
                                       const struct anywarp_model_options *options,
                                       struct anywarp_model **model);

// The same from a file's bytes, which it copies. The model must hold all its weights.
anywarp_status anywarp_model_from_memory(const struct anywarp_device *device,
                                         const void *data,
                                         size_t length,
                                         const struct anywarp_model_options *options,
                                         struct anywarp_model **model);

// The inputs' names, in the model's order. They last until the model is freed.
anywarp_status anywarp_model_inputs(const struct anywarp_model *model,
                                    const char *const **names,
                                    size_t *count);

// The same for the outputs.
anywarp_status anywarp_model_outputs(const struct anywarp_model *model,
                                     const char *const **names,
                                     size_t *count);

// Takes every input with its name, and gives every output, in the model's order. Floats of any width are ANYWARP_F32, and
// integers ANYWARP_I64.
anywarp_status anywarp_model_run(const struct anywarp_model *model,
                                 const char *const *names,
                                 const struct anywarp_tensor *inputs,
                                 size_t input_count,
                                 struct anywarp_array **outputs,
                                 size_t output_count);

void anywarp_model_free(struct anywarp_model *model);

// Writes [height][width] floats: 1 where a pixel of the first frame cannot be seen in the second, and 0 elsewhere. A pixel
// counts as hidden if it leaves the frame, or if `backward` does not bring it back. `length` is that of each motion.
anywarp_status anywarp_motion_occlusion(const struct anywarp_device *device,
                                        const float *forward,
                                        const float *backward,
                                        size_t length,
                                        size_t width,
                                        size_t height,
                                        float *mask,
                                        size_t mask_length);

// Writes [height][width] floats: 1 where `second`, moved back along `motion`, has the colour of `first`, and 0 elsewhere.
anywarp_status anywarp_motion_confidence(const struct anywarp_device *device,
                                         const float *motion,
                                         size_t length,
                                         const struct anywarp_image *first,
                                         const struct anywarp_image *second,
                                         float *mask,
                                         size_t mask_length);

// Pictures motion with the Middlebury colour wheel, as [height][width][3] RGB bytes. The largest gets full colour.
anywarp_status anywarp_motion_paint(const float *motion,
                                    size_t length,
                                    size_t width,
                                    size_t height,
                                    uint8_t *rgb,
                                    size_t rgb_length);

// Writes the format that the name ends in: .flo, .kitti.png, .pfm, .npy, .exr, or .png for the picture. A failure leaves an
// existing file as it was.
anywarp_status anywarp_motion_save(const float *motion,
                                   size_t length,
                                   size_t width,
                                   size_t height,
                                   const char *path);

// Runs any operator by its name. docs/operators.md lists each one's inputs, outputs and parameters.
//
// `parameters` is a JSON object, such as {"max_displacement": 4}, or NULL. What it leaves out has the default of that
// list. `inputs` has a place for each input, which is NULL for an optional one that is left out. All are ANYWARP_F32.
// `outputs` has a place for each output. On failure they are all NULL.
anywarp_status anywarp_apply(const struct anywarp_device *device,
                             const char *name,
                             const char *parameters,
                             const struct anywarp_tensor *const *inputs,
                             size_t input_count,
                             struct anywarp_array **outputs,
                             size_t output_count);

// FlowNet2's and PWC-Net's correlation, from two [N, C, H, W] to [N, D * D, Ho, Wo], where
// D = 2 * (max_displacement / stride2) + 1.
anywarp_status anywarp_correlation(const struct anywarp_device *device,
                                   const struct anywarp_tensor *input1,
                                   const struct anywarp_tensor *input2,
                                   const struct anywarp_correlation_options *options,
                                   struct anywarp_array **output);

// The correlation of spatial-correlation-sampler, from two [N, C, H, W] to [N, patch height, patch width, Ho, Wo].
anywarp_status anywarp_spatial_correlation(const struct anywarp_device *device,
                                           const struct anywarp_tensor *input1,
                                           const struct anywarp_tensor *input2,
                                           const struct anywarp_spatial_correlation_options *options,
                                           struct anywarp_array **output);

// FlowNet2's warp of [N, C, H, W] along flow of [N, 2, H, W], in pixels and horizontal first.
anywarp_status anywarp_resample2d(const struct anywarp_device *device,
                                  const struct anywarp_tensor *input,
                                  const struct anywarp_tensor *flow,
                                  const struct anywarp_resample2d_options *options,
                                  struct anywarp_array **output);

// Each pixel's length, from [N, C, H, W] to [N, 1, H, W].
anywarp_status anywarp_channelnorm(const struct anywarp_device *device,
                                   const struct anywarp_tensor *input,
                                   struct anywarp_array **output);

// Deformable convolution, with torchvision's shapes. `mask` and `bias` may be NULL.
anywarp_status anywarp_deform_conv(const struct anywarp_device *device,
                                   const struct anywarp_tensor *input,
                                   const struct anywarp_tensor *offset,
                                   const struct anywarp_tensor *mask,
                                   const struct anywarp_tensor *weight,
                                   const struct anywarp_tensor *bias,
                                   const struct anywarp_deform_options *options,
                                   struct anywarp_array **output);

// The sampling half of deformable convolution, to [N, C * taps, Ho, Wo]. `mask` may be NULL.
anywarp_status anywarp_deform_sample(const struct anywarp_device *device,
                                     const struct anywarp_tensor *input,
                                     const struct anywarp_tensor *offset,
                                     const struct anywarp_tensor *mask,
                                     size_t kernel_height,
                                     size_t kernel_width,
                                     const struct anywarp_deform_options *options,
                                     struct anywarp_array **output);

// PyTorch's grid_sample of [N, C, H, W] at [N, Ho, Wo, 2], to [N, C, Ho, Wo].
anywarp_status anywarp_grid_sample(const struct anywarp_device *device,
                                   const struct anywarp_tensor *input,
                                   const struct anywarp_tensor *grid,
                                   const struct anywarp_grid_sample_options *options,
                                   struct anywarp_array **output);

// RoIAlign of [N, C, H, W] and [R, 5] rows of (batch index, x1, y1, x2, y2), to [R, C, bins down, bins across].
anywarp_status anywarp_roi_align(const struct anywarp_device *device,
                                 const struct anywarp_tensor *input,
                                 const struct anywarp_tensor *rois,
                                 const struct anywarp_roi_align_options *options,
                                 struct anywarp_array **output);

// Deformable DETR's attention. `value` is [N, S, M, D], `spatial_shapes` has a height and a width for each of the L
// `levels`, the locations are [N, Q, M, L, P, 2], the weights [N, Q, M, L, P], and the output [N, Q, M * D].
anywarp_status anywarp_ms_deform_attn(const struct anywarp_device *device,
                                      const struct anywarp_tensor *value,
                                      const size_t *spatial_shapes,
                                      size_t levels,
                                      const struct anywarp_tensor *sampling_locations,
                                      const struct anywarp_tensor *attention_weights,
                                      struct anywarp_array **output);

// The cause of this thread's latest failure and, on a second line, any fix. It is never NULL, and lasts until the
// thread's next failure.
const char *anywarp_last_error(void);

// The library's version, such as "1.2.3".
const char *anywarp_version(void);

// Sets the function that is told why a GPU was passed over, and the like. With NULL, as at first, warnings are dropped.
// The earlier handler is not called after this returns.
void anywarp_set_warning_handler(anywarp_warning_handler handler,
                                 void *context);

// Points `view` at the array's shape and values, which last until the array is freed.
anywarp_status anywarp_array_view(const struct anywarp_array *array, struct anywarp_tensor *view);

void anywarp_array_free(struct anywarp_array *array);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* ANYWARP_H */
