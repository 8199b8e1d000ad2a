// `op::raft::Level`

struct Level {
    block: u32,
    height: u32,
    width: u32,
    start: u32,
}

fn next_level(level: Level) -> Level {
    return Level(2u * level.block, level.height / 2u, level.width / 2u, level.start + level.height * level.width);
}
