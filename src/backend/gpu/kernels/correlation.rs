//! The correlation kernels and their tiles. `shaders/shared/correlation.wgsl` explains the register tile.

use std::ops::Range;

use super::kernel::{Kernel, Launch, Operand, Piece, THREADS, times};
use super::matrices::Matrices;
use crate::backend::gpu::program::{Program, source};
use crate::backend::gpu::target::Target;
use crate::op::correlation::Geometry;

/// The columns that share loads in the `Wide` form. With four, AMD's compiler spills.
const WIDE: usize = 3;
/// The columns, and the rows, that share loads in the `Uniform` form.
const COLUMNS: usize = 4;
/// A `Uniform` workgroup is a square of this side.
const LANES: usize = 8;
/// Columns in a workgroup tile: one 128-byte line of each row.
const WIDTH: usize = 32;
/// The output columns of a tile on matrix units.
const BAND: usize = 32;

#[derive(Clone, Copy)]
struct Correlation {
    variant: &'static str,
    geometry: Geometry,
    /// An invocation's output rows, and its horizontal shifts.
    rows: usize,
    shifts: usize,
    form: Form,
}

/// Each is a shader, `correlation_*.wgsl`.
#[derive(Clone, Copy)]
enum Form {
    Direct,
    Wide,
    Uniform { run: usize },
    Tiled(Tile),
    Matrices(Matrices),
}

#[derive(Clone, Copy)]
struct Tile {
    lines: usize,
    groups: usize,
    stage: usize,
}

pub(crate) fn kernels(geometry: Geometry, target: &Target) -> Vec<Box<dyn Kernel>> {
    let Geometry { y, x, .. } = geometry;
    // Rows share loads only at stride 1, and a long step would spend most invocations outside the image.
    let rows = |most| if y.stride == 1 && y.step <= 4 { even_share(y.shifts, most) } else { 1 };
    let suits = [y.kernel, x.kernel, y.stride, x.stride] == [1; 4] && y.step <= 4;
    let direct = |variant, most_rows, most_shifts| Correlation {
        variant,
        geometry,
        rows: rows(most_rows),
        shifts: even_share(x.shifts, most_shifts),
        form: Form::Direct,
    };
    let tiled = |variant, most_rows, most_shifts, threads: usize| {
        let kernel = direct(variant, most_rows, most_shifts);
        let groups = even_share(x.shifts.div_ceil(kernel.shifts), 4);
        let tile = |stage| Correlation {
            form: Form::Tiled(Tile { lines: (threads / WIDTH / groups).max(1), groups, stage }),
            ..kernel
        };
        // Within WebGPU's default limit even where more is offered, so that several workgroups share a core.
        let room = target.shared_bytes.min(Target::WEBGPU.shared_bytes);
        // An invocation holds its share of the next stage. Five vectors leave it within 128 registers.
        let is_light = |kernel: &Correlation| kernel.shared_bytes() <= 5 * 16 * kernel.program().threads;
        Some(tile(2))
            .filter(is_light)
            .into_iter()
            .chain([tile(1)])
            .find(|kernel| suits && kernel.shared_bytes() <= room)
    };

    let run = even_share((x.shifts + COLUMNS - 1).div_ceil(LANES), 3);
    let uniform = Correlation { form: Form::Uniform { run }, rows: COLUMNS, ..direct("uniform", 1, 1) };
    let mut kernels = vec![
        tiled("tiled-128", 3, 9, 128),
        tiled("tiled-256", 3, 9, 256),
        // Two thirds or more of its products are dropped, so only a timing can show that it pays.
        Matrices::of(target)
            .filter(|_| suits && x.step <= 4 && (9..=Matrices::ROWS - BAND + 1).contains(&x.shifts))
            .map(|matrices| Correlation { form: Form::Matrices(matrices), ..direct("matrix", 1, 1) }),
        // With a smaller window, most of its products would be dropped.
        Some(uniform).filter(|_| suits && y.shifts.min(x.shifts) > 2 * LANES),
        Some(Correlation { form: Form::Wide, ..direct("register-wide", 3, 9) })
            .filter(|_| suits && x.step <= 4),
        Some(direct("register", 3, 9)),
        Some(direct("direct", 1, 1)),
    ];
    if target.software {
        kernels.sort_by_key(|kernel| kernel.is_some_and(|kernel| kernel.shared_bytes() > 0));
    }
    kernels.into_iter().flatten().map(|kernel| Box::new(kernel) as _).collect()
}

/// The size of the fewest equal parts, of at most `most`, that cover `count`.
fn even_share(count: usize, most: usize) -> usize {
    count.div_ceil(count.div_ceil(most))
}

impl Correlation {
    /// The vec4s that one stage holds.
    fn slots(&self, tile: Tile) -> usize {
        let second_width = WIDTH + (tile.groups * self.shifts - 1) * self.geometry.x.step;
        tile.stage * ((tile.lines + self.rows - 1) * WIDTH + tile.lines * second_width)
    }

    /// The input rows that a piece reads when moved by `shifts`, the least and the greatest.
    fn input_rows(&self, piece: &Piece, shifts: [isize; 2]) -> Range<usize> {
        let y = self.geometry.y;
        let first = y.origin + (piece.rows.start * y.stride) as isize + shifts[0];
        let last =
            y.origin + ((piece.rows.end - 1) * y.stride + (y.kernel - 1) * y.dilation) as isize + shifts[1];
        first.max(0) as usize..(last + 1).max(0) as usize
    }
}

impl Kernel for Correlation {
    fn variant(&self) -> &'static str {
        self.variant
    }

    fn program(&self) -> Program {
        let Geometry { y, x, .. } = self.geometry;
        let program = match self.form {
            Form::Tiled(Tile { lines, groups, stage }) => {
                Program::new(source!("correlation_tiled", "correlation"), WIDTH * lines * groups)
                    .with("WIDTH", WIDTH)
                    .with("LINES", lines)
                    .with("GROUPS", groups)
                    .with("STAGE", stage)
            }
            Form::Matrices(matrices) => matrices.program(
                source!("correlation_matrices", "correlation", "matrices", "product_matrices"),
                BAND,
            ),
            Form::Wide => Program::new(source!("correlation_wide", "correlation"), THREADS)
                .with("COLUMNS", WIDE)
                .with("WINDOW", WIDE + self.shifts - 1),
            Form::Uniform { run } => {
                Program::new(source!("correlation_uniform", "correlation"), LANES * LANES)
                    .with("COLUMNS", COLUMNS)
                    .with("LANES", LANES)
                    .with("RUN", run)
            }
            Form::Direct => Program::new(source!("correlation_direct", "correlation"), THREADS)
                .with("KERNEL_H", y.kernel)
                .with("KERNEL_W", x.kernel)
                .with("STRIDE_Y", y.stride)
                .with("STRIDE_X", x.stride)
                .with("DILATION_Y", y.dilation)
                .with("DILATION_X", x.dilation),
        };
        program
            .with("ROWS", self.rows)
            .with("SHIFTS", self.shifts)
            .with("STEP_Y", y.step)
            .with("STEP_X", x.step)
    }

    fn shared_bytes(&self) -> usize {
        match self.form {
            Form::Tiled(tile) => 16 * self.slots(tile),
            Form::Matrices(matrices) => matrices.shared_bytes(BAND),
            _ => 0,
        }
    }

    fn domain(&self) -> [usize; 4] {
        let Geometry { batch, channels, y, .. } = self.geometry;
        [batch, y.shifts, y.out, channels]
    }

    fn launch(&self, piece: &Piece) -> Launch {
        let Geometry { y, x, scale, .. } = self.geometry;
        let shift = |v: usize| y.first_shift() + (v * y.step) as isize;
        let input = |name, index, shifts| {
            Operand::input(name, index, piece)
                .planes(piece.depth.clone())
                .rows(self.input_rows(piece, shifts))
        };

        let rows = piece.rows.len() + (self.rows - 1) * y.step;
        let across = x.shifts.div_ceil(self.shifts);
        let register_loops = (self.rows + 2) * (self.shifts + 2);
        let down = piece.channels.len().div_ceil(self.rows);
        let strips = |columns: usize| x.out.div_ceil(columns * x.step) * x.step;
        let (workgroups, depth_loops) = match self.form {
            Form::Tiled(tile) => {
                let bands = y.step * rows.div_ceil(y.step * tile.lines);
                let staging = self.slots(tile) / (WIDTH * tile.lines * tile.groups) + 6;
                let stages = piece.depth.len().div_ceil(4 * tile.stage) + 1;
                (
                    down * bands * x.out.div_ceil(WIDTH) * across.div_ceil(tile.groups),
                    stages * (staging + tile.stage * register_loops),
                )
            }
            Form::Matrices(matrices) => (down * rows * strips(BAND), matrices.loops(piece.depth.len())),
            Form::Wide => (down * (rows * strips(WIDE)).div_ceil(THREADS) * across, piece.depth.len() + 1),
            Form::Uniform { run } => {
                let window = (x.shifts + COLUMNS - 1).div_ceil(LANES * run)
                    * (piece.channels.len() + self.rows - 1).div_ceil(LANES);
                (
                    window * strips(COLUMNS) * y.step * piece.rows.len().div_ceil(y.step * self.rows),
                    piece.depth.len() + 1,
                )
            }
            Form::Direct => (
                down * (rows * x.out).div_ceil(THREADS) * across,
                y.kernel * x.kernel * (piece.depth.len() + 1) * register_loops,
            ),
        };
        Launch {
            operands: vec![
                input("first", 0, [0, 0]),
                input("second", 1, [shift(piece.channels.start), shift(piece.channels.end - 1)]),
                Operand::dst(piece).planes(times(&piece.channels, x.shifts)),
            ],
            scalars: vec![
                ("origin_y", y.origin as u32),
                ("origin_x", x.origin as u32),
                ("first_shift_y", y.first_shift() as u32),
                ("first_shift_x", x.first_shift() as u32),
                ("shifts_x", x.shifts as u32),
                ("scale", scale.to_bits()),
            ],
            workgroups: piece.batch.len() * workgroups,
            loops: depth_loops + register_loops,
        }
    }
}
