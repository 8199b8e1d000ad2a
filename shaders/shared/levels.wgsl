// A row of deformable attention's table: see `op::attention::Level`. Pairs have x first.

struct Level {
    size: vec2<u32>,
    start: u32,
    scale: vec2<f32>,
    // The position of one query's location 0.
    rest: vec2<f32>,
}

fn level_fields(row: u32, first: u32) -> vec2<f32> {
    var pair = vec2(1.0);
    pair = vec2(levels[at(p.levels, 0u, 0u, row, first)], levels[at(p.levels, 0u, 0u, row, first + 1u)]); // if ATTENTION
    return pair;
}

fn level_for(query: u32, row: u32) -> Level {
    let start_and_columns = vec2<u32>(level_fields(row, 2u));
    let own = vec2(f32(query % start_and_columns.y), f32(query / start_and_columns.y));
    let rest = level_fields(row, 8u) * own + level_fields(row, 6u);
    return Level(vec2<u32>(level_fields(row, 0u)), start_and_columns.x, level_fields(row, 4u), rest);
}
