//! Writes ONNX files, field by field.

fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    [bytes, vec![number as u8]].concat()
}

pub fn int(tag: u64, number: i64) -> Vec<u8> {
    [varint(tag << 3), varint(number as u64)].concat()
}

pub fn field(tag: u64, content: impl AsRef<[u8]>) -> Vec<u8> {
    [&varint(tag << 3 | 2), &varint(content.as_ref().len() as u64), content.as_ref()].concat()
}

pub const FLOAT: i64 = 1;
pub const INT64: i64 = 7;
pub const BOOL: i64 = 9;
pub const FLOAT16: i64 = 10;
pub const DOUBLE: i64 = 11;

/// Its sides are split by spaces, and one that is no number is open.
pub fn input(name: &str, ty: i64, shape: &str) -> Vec<u8> {
    let side = |side: &str| field(1, side.parse().map_or(field(2, side), |length| int(1, length)));
    let tensor = [int(1, ty), field(2, shape.split_whitespace().flat_map(side).collect::<Vec<_>>())].concat();
    field(11, [field(1, name), field(2, field(1, tensor))].concat())
}

pub fn output(name: &str) -> Vec<u8> {
    field(12, [field(1, name), field(2, field(1, int(1, FLOAT)))].concat())
}

/// `data` is the fields that hold its values, or say where they are.
pub fn tensor(name: &str, ty: i64, shape: &[i64], data: Vec<u8>) -> Vec<u8> {
    field(
        5,
        [shape.iter().flat_map(|&side| int(1, side)).collect(), int(2, ty), field(8, name), data].concat(),
    )
}

pub fn floats(name: &str, shape: &[i64], values: &[f32]) -> Vec<u8> {
    tensor(name, FLOAT, shape, field(9, bytemuck::cast_slice(values)))
}

pub fn doubles(name: &str, shape: &[i64], values: &[f64]) -> Vec<u8> {
    tensor(name, DOUBLE, shape, field(9, bytemuck::cast_slice(values)))
}

pub fn integers(name: &str, shape: &[i64], values: &[i64]) -> Vec<u8> {
    tensor(name, INT64, shape, values.iter().flat_map(|&value| int(7, value)).collect())
}

pub fn external(location: &str, offset: usize) -> Vec<u8> {
    let entry = |key, value: &str| field(13, [field(1, key), field(2, value)].concat());
    [entry("location", location), entry("offset", &offset.to_string()), int(14, 1)].concat()
}

/// From `y = domain::Type a b name=1,2 mode=text`. The node is named `make y`.
pub fn node(line: &str) -> Vec<u8> {
    node_around(line, &[])
}

/// The same, with attributes that are graphs.
pub fn node_around(line: &str, graphs: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let graph = |(name, parts): &(&str, _)| field(5, [field(1, name), field(6, parts), int(20, 5)].concat());
    let (outputs, rest) = line.split_once(" = ").unwrap();
    let mut words = rest.split(' ');
    let full_type = words.next().unwrap();
    let (domain, op) = full_type.split_once("::").unwrap_or(("", full_type));
    let word = |word: &str| {
        let Some((name, value)) = word.split_once('=') else { return field(1, word) };
        let content = match (
            value.split(',').map(str::parse).collect::<Result<Vec<i64>, _>>().as_deref(),
            value.parse::<f32>(),
        ) {
            (Ok(&[one]), _) => [int(3, one), int(20, 2)].concat(),
            (Ok(all), _) => [all.iter().flat_map(|&one| int(8, one)).collect(), int(20, 7)].concat(),
            (_, Ok(real)) => [&[2 << 3 | 5][..], &real.to_le_bytes(), &int(20, 1)].concat(),
            _ => [field(4, value), int(20, 3)].concat(),
        };
        field(5, [field(1, name), content].concat())
    };
    let made = outputs.split(' ').flat_map(|name| field(2, name));
    field(
        1,
        words
            .flat_map(word)
            .chain(graphs.iter().flat_map(graph))
            .chain(made)
            .chain([field(3, format!("make {outputs}")), field(4, op), field(7, domain)].concat())
            .collect::<Vec<_>>(),
    )
}

/// A graph's nodes and outputs.
pub fn graph(lines: &[&str], outputs: &str) -> Vec<u8> {
    lines.iter().map(|line| node(line)).chain(outputs.split(' ').map(output)).flatten().collect()
}

pub fn model_of_opset(opset: i64, parts: &[Vec<u8>]) -> Vec<u8> {
    let imports = [("", opset), ("anywarp", 1)]
        .map(|(domain, version)| field(8, [field(1, domain), int(2, version)].concat()));
    [int(1, 9), field(7, parts.concat()), imports.concat()].concat()
}

pub fn model(parts: &[Vec<u8>]) -> Vec<u8> {
    model_of_opset(19, parts)
}
