// Textured triangles, whose texture may be moved back along a flow field.

@group(0) @binding(0) var colours: texture_2d<f32>;
@group(0) @binding(1) var motion: texture_2d<f32>;
@group(0) @binding(2) var linear: sampler;

struct Corner {
    @builtin(position) position: vec4<f32>,
    @location(0) uv: vec2<f32>,
    @location(1) tint: vec4<f32>,
}

@vertex
fn corner(@location(0) position: vec2<f32>, @location(1) uv: vec2<f32>, @location(2) tint: vec4<f32>) -> Corner {
    return Corner(vec4(position, 0.0, 1.0), uv, tint);
}

@fragment
fn pixel(at: Corner) -> @location(0) vec4<f32> {
    let size = vec2<f32>(textureDimensions(motion));
    let moved = textureLoad(motion, vec2<i32>(min(at.uv * size, size - 1.0)), 0).xy;
    return at.tint * textureSample(colours, linear, at.uv + moved / size);
}
