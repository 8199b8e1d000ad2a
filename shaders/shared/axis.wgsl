// One axis of a convolution: see `op::conv::Axis`.

// `origin` is signed; wrapping arithmetic gives the right coordinates.
struct Axis {
    @align(16) origin: u32,
    stride: u32,
    dilation: u32,
    crop: u32,
}
