// What the built-in estimator's stages share. `reference::builtin` defines each of them.
//
// Work:      unless a stage says otherwise, one invocation per pixel.
// Constants: those of `op::builtin`.

@group(0) @binding(1) var<storage, read_write> dst: array<f32>;

// Which of the batch this invocation works on.
var<private> image: u32;

fn own_site(id: Invocation) -> Site {
    let s = locate(id, p.dst.width, 1u);
    image = s.n;
    return s;
}

// The index of the nearest pixel inside the image, in a view's first plane.
fn near(view: View, pixel: vec2<i32>) -> u32 {
    let inside = vec2<u32>(clamp(pixel, vec2(0), vec2(i32(view.width), i32(view.height)) - 1));
    return at(view, image, 0u, inside.y, inside.x);
}

fn pixel_of(s: Site) -> vec2<i32> {
    return vec2(i32(s.x), i32(s.y));
}

// The offset of a tap in a square of this side, row by row.
fn tap_offset(tap: u32, side: u32) -> vec2<i32> {
    return vec2(i32(tap % side), i32(tap / side)) - i32(side / 2u);
}

// Whether `motion` keeps a pixel in the image.
fn stays_inside(pixel: vec2<i32>, motion: vec2<f32>) -> bool {
    let position = vec2<f32>(pixel) + motion;
    return all(position >= vec2(-0.5)) && all(position <= vec2(f32(p.dst.width), f32(p.dst.height)) - 0.5);
}

fn put(s: Site, channel: u32, value: f32) {
    dst[at(p.dst, image, channel, s.y, s.x)] = value;
}

fn put_pair(s: Site, first: u32, values: vec2<f32>) {
    put(s, first, values.x);
    put(s, first + 1u, values.y);
}
