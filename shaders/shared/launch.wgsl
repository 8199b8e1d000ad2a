// What every kernel shares: its piece of the work, and how it addresses its operands.
//
// A kernel declares `struct Params` with a `piece`, a `View` named after each storage buffer, and its
// own scalars. The host fills them by name. Coordinates are always those of the whole tensor, so a
// kernel cannot tell whether its node was split.

// The first index and the count along each axis of the kernel's domain. A piece whose `depth` is not 0
// adds to what earlier pieces stored.
struct Piece {
    @align(16) batch: u32,
    batches: u32,
    channel: u32,
    channels: u32,
    row: u32,
    rows: u32,
    depth: u32,
    depths: u32,
    // The workgroups in one fold of the grid. On DX12, WGSL's own count of them is wrong outside an entry point.
    fold: u32,
    layer: u32, // if NARROWS
}

// An operand, in array elements. Only `rows` rows from `row` on are bound.
struct View {
    // Where element (0, 0, 0, 0) would be. It wraps below zero when that element is not bound.
    @align(16) base: u32,
    batch_stride: u32,
    plane_stride: u32,
    planes: u32,
    height: u32,
    width: u32,
    row: u32,
    rows: u32,
}

@group(0) @binding(0) var<uniform> p: Params;

struct Invocation {
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
}

// Workgroups are numbered in one sequence, folded into two axes. The last fold may run past the end.
fn unfold(group: vec3<u32>) -> u32 {
    return group.y * p.piece.fold + group.x;
}

fn at(view: View, n: u32, plane: u32, y: u32, x: u32) -> u32 {
    return view.base + n * view.batch_stride + plane * view.plane_stride + y * view.width + x;
}

// Whether a pixel is inside the image and bound. Negative coordinates wrap, and so fail too.
fn holds(view: View, y: u32, x: u32) -> bool {
    return y - view.row < view.rows && x < view.width;
}

fn div_ceil(a: u32, b: u32) -> u32 {
    return (a + b - 1u) / b;
}

struct Site {
    n: u32,
    block: u32,
    y: u32,
    x: u32,
    live: bool,
}

// Gives each workgroup `span` consecutive pixels out of `rows` rows, for one image and one of `blocks`
// blocks whose meaning is the kernel's. This is pixel `offset` of workgroup `group`.
fn site_in(group: u32, span: u32, offset: u32, rows: u32, width: u32, blocks: u32) -> Site {
    let spans = div_ceil(rows * width, span);
    let start = group % spans * span;
    let n = group / spans / blocks;
    let live = n < p.piece.batches && start + offset < rows * width;
    // Integer division is slow, so it is done once for the workgroup. What remains is exact in floats.
    let x = start % width + offset;
    let down = select(u32((f32(x) + 0.5) / f32(width)), u32(x >= width), width >= span);
    return Site(p.piece.batch + n, group / spans % blocks, p.piece.row + start / width + down, x - down * width, live);
}

// The usual case: one invocation for each pixel of the piece and each block.
fn locate(id: Invocation, width: u32, blocks: u32) -> Site {
    return site_in(unfold(id.group), THREADS, id.lane, p.piece.rows, width, blocks);
}
