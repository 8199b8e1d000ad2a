//! Dispatches between an app's pixels and a plan's planes. They are no part of a graph, and only wgpu runs them.

use std::ops::Range;

use crate::backend::gpu::program::{Program, Source};
use crate::backend::gpu::recording::{Dispatch, Slice, Step};
use crate::backend::gpu::target::Target;
use crate::base::error::{Error, Result};
use crate::media::Size;

const THREADS: usize = 64;

macro_rules! program {
    ($name:literal) => {{
        let parts = &[include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders/", $name, ".wgsl"))];
        Program::new(Source { name: $name, parts }, THREADS)
    }};
}

/// How a buffer holds a picture, from its start.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pixels {
    pub size: Size,
    /// 1 for levels from 0 to 255, which stand for 0 to 1; 2 and 4 for floats.
    pub sample_bytes: usize,
    pub channels: usize,
    pub is_bgr: bool,
    /// In bytes.
    pub stride: usize,
}

/// How a plan holds a picture: in one to three planes, with `value = (sample - mean) / deviation`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Planes {
    pub count: usize,
    pub mean: [f64; 3],
    pub deviation: [f64; 3],
}

impl Pixels {
    pub fn row_bytes(self) -> usize {
        self.size.width * self.channels * self.sample_bytes
    }

    /// From the first pixel to the end of the last.
    pub fn words(self) -> usize {
        (self.stride * (self.size.height - 1) + self.row_bytes()).div_ceil(4)
    }

    /// The sample that holds a plane, which is also the plane that a sample holds.
    fn counterpart(self, index: usize) -> usize {
        if self.is_bgr { 2 - index } else { index }
    }

    fn packer(self, wheel: bool) -> Program {
        let program =
            program!("pixels/pack").with("SAMPLE_BYTES", self.sample_bytes).with("CHANNELS", self.channels);
        program.with("WHEEL", wheel).with("BGR", wheel && self.is_bgr)
    }

    fn unpacker(self) -> Program {
        program!("pixels/unpack").with("SAMPLE_BYTES", self.sample_bytes)
    }

    /// From the buffer `from` to the planes in `to`.
    pub fn unpack(self, from: usize, to: &Slice, planes: Planes, target: &Target) -> Result<Vec<Step>> {
        let full = if self.sample_bytes == 1 { 255.0 } else { 1.0 };
        let mut steps = Vec::new();
        for rows in bands(self.size, self.stride, target)? {
            for plane in 0..planes.count {
                let mut band = Band::new(self.unpacker(), self.size, self.size.width, &rows, target);
                let sample = self.counterpart(plane).min(self.channels - 1);
                band.bind("src", from, self.bytes(&rows), sample * self.sample_bytes, 1);
                band.plane("dst", to, plane);
                band.number("stride", self.stride);
                band.number("pixel_bytes", self.channels * self.sample_bytes);
                band.real("gain", 1.0 / (full * planes.deviation[plane]));
                band.real("bias", -planes.mean[plane] / planes.deviation[plane]);
                steps.push(Step::Dispatch(band.dispatch));
            }
        }
        Ok(steps)
    }

    /// From the planes in `from` to the buffer `to`, whose stride is in whole words. With the motion that gets full
    /// colour as `wheel`, it paints flow.
    pub fn pack(
        self,
        from: &Slice,
        to: usize,
        planes: Planes,
        wheel: Option<f32>,
        target: &Target,
    ) -> Result<Vec<Step>> {
        let step = |rows: Range<usize>| {
            let mut band = Band::new(
                self.packer(wheel.is_some()),
                self.size,
                self.row_bytes().div_ceil(4),
                &rows,
                target,
            );
            for (sample, name) in ["a", "b", "c"].into_iter().enumerate() {
                let plane = if wheel.is_some() { sample } else { self.counterpart(sample) };
                // Flow has nothing for a third sample.
                let used = f64::from(wheel.is_some() || planes.count != 2 || plane < 2);
                let plane = plane.min(planes.count - 1);
                band.plane(name, from, plane);
                band.real(&format!("gain.{name}"), used * planes.deviation[plane]);
                band.real(&format!("bias.{name}"), used * planes.mean[plane]);
            }
            band.bind("dst", to, self.bytes(&rows), 0, 4);
            band.number("stride", self.stride / 4);
            band.real("largest", wheel.unwrap_or(1.0).into());
            Step::Dispatch(band.dispatch)
        };
        Ok(bands(self.size, self.stride, target)?.map(step).collect())
    }

    fn bytes(self, rows: &Range<usize>) -> Range<usize> {
        rows.start * self.stride..(rows.end - 1) * self.stride + self.row_bytes()
    }
}

/// Raises the first word of the buffer `to` to the largest motion in `flow`.
pub(crate) fn largest(flow: &Slice, size: Size, to: usize, target: &Target) -> Result<Vec<Step>> {
    let step = |rows: Range<usize>| {
        let mut band = Band::new(program!("pixels/largest"), size, size.width, &rows, target);
        band.plane("a", flow, 0);
        band.plane("b", flow, 1);
        band.bind("dst", to, 0..4, 0, 4);
        Step::Dispatch(band.dispatch)
    };
    Ok(bands(size, 0, target)?.map(step).collect())
}

/// Those for 8-bit frames and pictures, and for flow as two `f32`s.
pub(crate) fn usual() -> [Program; 4] {
    let rgba =
        Pixels { size: Size { width: 1, height: 1 }, sample_bytes: 1, channels: 4, is_bgr: false, stride: 4 };
    let motion = Pixels { sample_bytes: 4, channels: 2, ..rgba };
    [rgba.unpacker(), program!("pixels/largest"), rgba.packer(true), motion.packer(false)]
}

/// Every form of these shaders, some of them twice.
pub(crate) fn programs() -> Vec<Program> {
    let mut programs = vec![program!("pixels/largest")];
    for sample_bytes in [1, 2, 4] {
        let pixels = Pixels {
            size: Size { width: 1, height: 1 },
            sample_bytes,
            channels: 1,
            is_bgr: true,
            stride: 16,
        };
        programs.push(pixels.unpacker());
        for (channels, wheel, is_bgr) in
            (1..=4).flat_map(|n| [(n, false, false), (n, n > 2, false), (n, n > 2, true)])
        {
            programs.push(Pixels { channels, is_bgr, ..pixels }.packer(wheel));
        }
    }
    programs
}

/// Runs of rows whose pixels and planes each fit a binding.
fn bands(size: Size, stride: usize, target: &Target) -> Result<impl Iterator<Item = Range<usize>> + use<>> {
    let room = 4 * target.binding_words.saturating_sub(target.align_words + 1);
    match (room / stride.max(4 * size.width)).min(target.grid_side) {
        0 => Err(Error::unsupported("one row is more than this device can bind")),
        rows => Ok((0..size.height).step_by(rows).map(move |row| row..size.height.min(row + rows))),
    }
}

/// One dispatch over some rows, as it is put together.
struct Band {
    dispatch: Dispatch,
    size: Size,
    rows: Range<usize>,
    align_words: usize,
}

impl Band {
    /// It has `across` invocations for each row.
    fn new(program: Program, size: Size, across: usize, rows: &Range<usize>, target: &Target) -> Self {
        let dispatch = Dispatch {
            program,
            variant: "",
            uniforms: vec![("width".into(), size.width as u32)],
            bindings: Vec::new(),
            grid: [across.div_ceil(THREADS) as u32, rows.len() as u32],
            work: 0.0,
        };
        Self { dispatch, size, rows: rows.clone(), align_words: target.align_words }
    }

    /// The uniform of the same name says where, in `unit` bytes, the byte `skip` of `bytes` is in the binding.
    fn bind(&mut self, name: &'static str, buffer: usize, bytes: Range<usize>, skip: usize, unit: usize) {
        let start = bytes.start / 4 / self.align_words * self.align_words;
        self.dispatch.bindings.push((name, Slice { buffer, words: start..bytes.end.div_ceil(4) }));
        self.number(name, (bytes.start + skip - 4 * start) / unit);
    }

    fn plane(&mut self, name: &'static str, planes: &Slice, plane: usize) {
        let byte = |row: usize| 4 * (planes.words.start + plane * self.size.pixels() + row * self.size.width);
        self.bind(name, planes.buffer, byte(self.rows.start)..byte(self.rows.end), 0, 4);
    }

    fn number(&mut self, name: &str, value: usize) {
        self.dispatch.uniforms.push((name.into(), value as u32));
    }

    fn real(&mut self, name: &str, value: f64) {
        self.dispatch.uniforms.push((name.into(), (value as f32).to_bits()));
    }
}
